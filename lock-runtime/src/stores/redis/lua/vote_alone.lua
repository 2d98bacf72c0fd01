-- The start of a Redlock vote, which vote.lua describes.
--
-- It is a short way for the two usual steps: reserving a lock that is free or has been passed to the
-- owner, and confirming that. vote.lua would do the same, but takes longer to define its functions
-- than this takes to run.

local counter = KEYS[2 * n + 1]

-- Gives a request's owner, its phase, and that phase's three numbers.
local function request(index)
  local at = HEADER + 5 * (index - 1)
  return client .. '-' .. ARGV[at + 1], ARGV[at + 2],
    tonumber(ARGV[at + 3]), tonumber(ARGV[at + 4]), tonumber(ARGV[at + 5])
end

local function raise_counter(token)
  if token > (tonumber(call('GET', counter)) or 0) then call('SET', counter, digits(token)) end
end

local function join_with(queue, owner, ticket)
  return join(queue, owner, ticket > 0 and ticket or now_us())
end

local function reserve_alone(index, key, queue, owner, queues, ticket)
  if call('EXISTS', key, queue) > 0 then
    local state, _, current = read(key)
    if not (state == 'r' and current == owner) then return false end
    if queues == 1 then join_with(queue, owner, ticket) end
  end
  local offer = next_token(counter)
  call('SET', key, as_string('r', owner, offer, ''), 'PX', digits(RESERVATION_MS))
  report(index, RESERVED, offer)
  return true
end

local function is_covered(offer, token)
  return offer > 0 and offer <= token
end

local function confirm_alone(index, key, queue, owner, lease, token, tokens)
  local state, _, current, offer = read(key)
  if not (state == 'r' and current == owner) then return false end
  local has_queue = call('EXISTS', queue) == 1
  if has_queue and not is_plain(owner) then return false end
  raise_counter(token + tokens - 1)
  hold_alone(key, queue, owner, token, lease, has_queue and leave(queue, owner))
  if not is_covered(offer, token) then report(index, GRANTED, token) end
  return true
end

-- Says whether it has served the request.
local function serve_alone(index)
  local owner, phase, first, second, third = request(index)
  local serve = phase == 'reserve' and reserve_alone or phase == 'confirm' and confirm_alone
  return serve and serve(index, KEYS[index], KEYS[n + index], owner, first, second, third)
end

local served = 0
while served < n and isolated(serve_alone, served + 1) do served = served + 1 end
reply[1] = now_us()
if served == n then return reply end

