-- The part of the exchange that passes a lock among owners without a suffix, which are all exclusive.
--
-- It is a short way for the three usual steps: queueing, releasing to the next waiter, and taking a
-- reservation. The rest of the script would do the same, but takes longer to define its functions
-- than this takes to run. So the script mostly returns here when only such owners contend.

-- Says whether it has served the request.
local function serve_plain(index)
  local owner, milliseconds, queues = request(index)
  local key, queue = KEYS[index], KEYS[n + index]
  if not (queue and is_plain(owner)) then return false end
  local state, value, current = read(key)

  if index <= releases then
    if state ~= 'w' or current ~= owner or milliseconds > 0 then return false end
    local first, left = first_alive(queue)
    if not is_plain(first) then return false end
    call('ZREM', queue, first)
    call('SET', key, as_string('r', first, 0, ''), 'PX', digits(math.min(left, RESERVATION_MS)))
    wake(first)
  elseif state == 'r' and current == owner then
    hold_alone(key, queue, owner, reply[1], milliseconds, leave(queue, owner))
  elseif queues and is_plain(current) and current ~= owner then
    local has_joined = join(queue, owner)
    if state == 'h' then call('SETRANGE', key, 4, 'w') end
    report(index, has_joined and JOINED or TAKEN, call('PTTL', key), value)
  else
    return false
  end
  return true
end

local served = 0
while contended[served + 1] and isolated(serve_plain, contended[served + 1]) do served = served + 1 end
if served == #contended then return reply end

