-- Functions that read a lock's key.
--
-- Each owner that holds the lock, or has room reserved in it, has an *entry*. A lock with one entry
-- is the string dl1:<state>:<owner>:<token>:<holder>. The state is h (held), w (held, with waiters),
-- r (reserved for the owner) or m (released, and kept for min_hold).
--
-- A second entry turns the lock into a sorted set, which it stays until the last has gone:
--
--   Member                          Score
--   dl2 <limit>=<weight> …          0. It has the weight in use under each limit, where 0 is no limit
--   <state>:<owner>:<holder>        when the entry ends, in milliseconds. The state is h, r or m
--   token <state>:<owner>:<holder>  minus the entry's token, unless that is 0

-- The longest that a reservation lasts.
local RESERVATION_MS = 1000

local function report(index, outcome, number, text)
  reply[#reply + 1] = {index, outcome, number or 0, text or ''}
end

-- Gives what `serve` gives for one request. If that fails, as on a key that someone has overwritten,
-- the request counts as served, and the others in the call go on.
local function isolated(serve, index)
  local has_ended, result = pcall(serve, index)
  if not has_ended then fail(index, result) end
  return result or not has_ended
end

local function now_ms()
  return math.floor(now_us() / 1000)
end

-- Gives a lock's state and its value, and for a string also its owner, token and holder. The state
-- is false if the lock is free, 'set' for a sorted set, and '?' if the value is not ours to alter.
local function read(key)
  local value = call('MGET', key)[1]
  if value then
    local state, owner, token, process = string.match(value, '^dl1:([hwrm]):([^:]+):(%d+):(.*)')
    return state or '?', state and value, owner, tonumber(token), process
  end
  if call('EXISTS', key) == 0 then return false end
  local summary = redis.pcall('ZRANGEBYSCORE', key, 0, 0, 'LIMIT', 0, 1)[1]
  if summary and string.find(summary, '^dl2 ') then return 'set', summary end
  return '?'
end

local function as_string(state, owner, token, process)
  return 'dl1:' .. state .. ':' .. owner .. ':' .. digits(token) .. ':' .. process
end

-- Whether this is an owner without a suffix, and so an exclusive one.
local function is_plain(owner)
  return owner and not string.find(owner, '.', 1, true)
end

local function token_of(key, member)
  return math.abs(tonumber(call('ZSCORE', key, 'token ' .. member)) or 0)
end
