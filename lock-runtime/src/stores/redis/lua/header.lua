-- The start of every script that acts on locks. One call serves n requests, each for one lock.
--
-- KEYS   1..n       each request's lock
--        n+1..2n    each request's queue, in the scripts that use queues
--        2n+1       the token counter, in the scripts that grant
--        last       on a cluster, a key that never exists, in the calls that may change a queue
-- ARGV   1          n
--        2          the client's id. An owner's id is "<client>-<number>", where the number ends
--                   with the suffix of the owner's mode or value, as in "7.s" (see suffix.rs)
--        3          the start of the wake-up channels' names
--        4          the holder, as "<pid>@<host>"
--        5, 6       two numbers that only the exchange reads
--        7..        the arguments of each request in turn, which each script lists
-- Reply  Two numbers, which are 0 unless the script says otherwise. Then one entry
--        {index, outcome, number, text} for each request that did not have the script's default
--        outcome, so that the reply to a batch that went well is short.
--
-- Outcome     Means                                   Number              Text
-- NOT_OWNER   the owner does not hold the lock
-- GRANTED     the owner holds the lock                its token
-- TAKEN       someone else has the lock               milliseconds left   the value, if it is our string
-- JOINED      the same, and the owner has just been given a place in the queue
-- RESERVED    the lock is reserved for the owner      the token on offer
-- FAILED      the request met an error of its own                         that error
--
-- An entry whose index is 0 is no request's outcome. It wakes the calling client's owner in its text.

local call = redis.call
local n, client, channel, holder = tonumber(ARGV[1]), ARGV[2], ARGV[3], ARGV[4]
local HEADER = 6
local NOT_OWNER, GRANTED, TAKEN, RESERVED, JOINED, FAILED = 0, 1, 2, 3, 4, 5
local reply = {0, 0}

-- Lua's own conversion keeps only 14 digits.
local function digits(number)
  if number < 1e9 then return string.format('%.0f', number) end
  -- Much quicker, and each part fits in 32 bits.
  local low = number % 1e9
  return string.format('%d%09d', (number - low) / 1e9, low)
end

local clock
local function now_us()
  if not clock then
    local time = call('TIME')
    clock = time[1] * 1000000 + time[2]
  end
  return clock
end

-- The lowest token that is above all earlier ones. It is never below the clock, so tokens
-- still rise after the counter has been lost.
local function next_token(counter)
  local token = (tonumber(call('GET', counter)) or 0) + 1
  -- Lua can't count beyond 53 bits. This way round, the comparison also catches "nan".
  if not (token < 2 ^ 53) then error('NOTOKEN left', 0) end
  return math.max(token, now_us())
end

-- Fails one request with the error that `pcall` has caught, whose form differs between versions.
local function fail(index, caught)
  reply[#reply + 1] = {index, FAILED, 0, type(caught) == 'table' and caught or {err = caught}}
end
