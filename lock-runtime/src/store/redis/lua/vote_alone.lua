-- The start of a Redlock vote, which vote.lua describes.
--
-- It is a short way for an owner that meets no other: reserving a free lock, and confirming that.
-- vote.lua would do the same, but takes longer to define its functions than this takes to run.

local counter = KEYS[2 * n + 1]

-- Gives a request's owner, its phase, and that phase's three numbers.
local function request(index)
  local at = HEADER + 5 * (index - 1)
  return client .. '-' .. ARGV[at + 1], ARGV[at + 2],
    tonumber(ARGV[at + 3]), tonumber(ARGV[at + 4]), tonumber(ARGV[at + 5])
end

local function raise_counter(token)
  call('SET', counter, digits(math.max(tonumber(call('GET', counter)) or 0, token)))
end

-- Says whether it has served the request.
local function serve_alone(index)
  local owner, phase, lease, token, tokens = request(index)
  local key, queue = KEYS[index], KEYS[n + index]
  if phase == 'reserve' and call('EXISTS', key, queue) == 0 then
    local offer = next_token(counter)
    call('SET', key, as_string('r', owner, offer, ''), 'PX', digits(RESERVATION_MS))
    report(index, RESERVED, offer)
    return true
  end
  if phase ~= 'confirm' or call('EXISTS', queue) == 1 then return false end
  local state, _, current, offer = read(key)
  if not (state == 'r' and current == owner and offer > 0 and offer <= token) then return false end
  raise_counter(token + tokens - 1)
  call('SET', key, as_string('h', owner, token, holder), 'PX', digits(lease))
  return true
end

local served = 0
while served < n and serve_alone(served + 1) do served = served + 1 end
reply[1] = now_us()
if served == n then return reply end

