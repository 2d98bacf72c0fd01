-- The exchange: some releases, and then some acquires. See header.lua for what all scripts share.
--
-- KEYS      the locks, the queues and, if there is an acquire, the token counter
-- ARGV[5]   how many of the n requests are releases
-- ARGV[6]   how many tokens an acquire could use, at most
-- Release   ARGV: the owner's number; for how many milliseconds to keep others out, or 0
--           Default outcome: freed. Otherwise NOT_OWNER
-- Acquire   ARGV: the owner's number; the lease in milliseconds; 1 to queue if refused, or 0
--           Default outcome: granted. Otherwise GRANTED, TAKEN or JOINED
-- Reply     Its two numbers are the first token of each new grant, and how many tokens that covers.
--           Tokens need only rise for each key, so all the grants of one call get the same ones.
--
-- This file serves the requests that meet no rival, and mostly returns at its end. It comes before
-- the functions that the others need, because Lua takes longer to define those than to run this.

local releases = tonumber(ARGV[5])
local first_acquire = HEADER + 2 * releases
local ours_alone = 'dl1:h:' .. client .. '-'
local contended = {}

if releases > 0 then
  local values, plain = call('MGET', unpack(KEYS, 1, releases)), {}
  for index = 1, releases do
    local at = HEADER + 2 * (index - 1)
    local value = values[index]
    if value and ARGV[at + 2] == '0'
        and string.find(value, ours_alone .. ARGV[at + 1] .. ':', 1, true) == 1 then
      plain[#plain + 1] = KEYS[index]
    else
      contended[#contended + 1] = index
    end
  end
  if plain[1] then call('DEL', unpack(plain)) end
end

local counter, has_token, token = KEYS[2 * n + 1]
if releases < n then has_token, token = pcall(next_token, counter) end
if not has_token then
  for index = releases + 1, n do fail(index, token) end
else
  local tokens = tonumber(ARGV[6])
  -- If the counter is lost, tokens go on from the clock. So ranges must not run far ahead of it.
  if token > now_us() + 10000 then tokens = 1 end
  -- A full server refuses SET as a script's first write. That must not cost the releases that are
  -- still to run, so a write that changes nothing goes first.
  if contended[1] then redis.pcall('ZREM', KEYS[2 * n], '') end
  local first = digits(token)
  call('SET', counter, tokens == 1 and first or digits(token + tokens - 1))
  reply[1], reply[2] = token, tokens

  local no_queues = call('EXISTS', unpack(KEYS, n + releases + 1, 2 * n)) == 0
  local tail = ':' .. first .. ':' .. holder
  for index = releases + 1, n do
    local at = first_acquire + 3 * (index - releases - 1)
    local value, lease = ours_alone .. ARGV[at + 1] .. tail, ARGV[at + 2]
    if not ((no_queues or call('EXISTS', KEYS[n + index]) == 0)
        and call('SET', KEYS[index], value, 'NX', 'PX', lease)) then
      contended[#contended + 1] = index
    end
  end
end

if not contended[1] then return reply end

-- Gives a request's owner, its milliseconds, and whether it is an acquire that queues.
local function request(index)
  local is_release = index <= releases
  local at = is_release and HEADER + 2 * (index - 1) or first_acquire + 3 * (index - releases - 1)
  return client .. '-' .. ARGV[at + 1], tonumber(ARGV[at + 2]), not is_release and ARGV[at + 3] == '1'
end
