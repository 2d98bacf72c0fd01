-- Keeps a lock taken after the server has evicted it. It runs around another script, which it calls
-- as `serve`. See header.lua for what all scripts share.
--
-- A `volatile-*` policy evicts only keys that expire. So each holder is also recorded in one sorted
-- set that does not:
--
--   Member        Score
--   <owner>       when its lease ends, in milliseconds
--   of <owner>    minus a hash of its lock's name, by which the holders of one lock are found
--
-- If a lock is missing while a holder's record has time left, a stand-in takes its place, which the
-- other script treats like any `min_hold`. The holder learns of its loss at its next renewal, and its
-- release removes the record.
--
-- KEYS   those of the other script, and then the set
-- ARGV   those of the other script, and then four for each request: the owner's number without its
--        suffix, the score of its lock, a verb and its milliseconds
--          hold      record the owner for this long, if the request succeeds
--          check     record the owner for the lock's time left, if it holds the lock and has no record
--          release   remove the owner's record, or keep it for this long
--          force     remove the records of all the lock's holders, and wake them
--          look      change no record

local STAND_IN = 'dl1:m:evicted:0:'
local records, now = table.remove(KEYS), math.floor(now_us() / 1000)

-- The arguments of a request are ARGV[at + 1] to ARGV[at + 4], where `at` is `before + 4 * index`.
local before, ours = #ARGV - 4 * (n + 1), client .. '-'

local function remove(owner)
  return call('ZREM', records, owner, 'of ' .. owner) > 0
end

-- The records to write, as the arguments of one ZADD.
local written = {}

local function record(at, milliseconds)
  local owner, count = ours .. ARGV[at + 1], #written
  written[count + 1], written[count + 2] = digits(now + milliseconds), owner
  written[count + 3], written[count + 4] = ARGV[at + 2], 'of ' .. owner
end

local function write_records()
  if written[1] then call('ZADD', records, unpack(written)) end
  written = {}
end

-- Gives one live holder of a lock and its milliseconds left, dropping the dead ones before it.
local function any_holder(score)
  while true do
    local member = call('ZRANGEBYSCORE', records, score, score, 'LIMIT', 0, 1)[1]
    if not member then return nil end
    local owner = string.sub(member, 4)
    local left = (tonumber(call('ZSCORE', records, owner)) or 0) - now
    if left > 0 then return owner, left end
    if not remove(owner) then call('ZREM', records, member) end
  end
end

-- A call removes more ended records than it can add, so they never pile up.
local ended = redis.pcall('ZRANGEBYSCORE', records, 0, digits(now), 'LIMIT', 0, n + 64)
for _, owner in ipairs(ended) do remove(owner) end
-- If someone has overwritten the set, the holders' renewals make it anew.
if ended.err and string.find(ended.err, 'WRONGTYPE') then call('DEL', records) end

local released = {}
for at = before + 4, #ARGV - 4, 4 do
  if ARGV[at + 3] == 'release' then
    local owner, count = ours .. ARGV[at + 1], #released
    if ARGV[at + 4] == '0' then
      released[count + 1], released[count + 2] = owner, 'of ' .. owner
    elseif remove(owner) then
      record(at, ARGV[at + 4])
    end
  end
end
if released[1] then call('ZREM', records, unpack(released)) end
write_records()

for index, value in ipairs(call('MGET', unpack(KEYS, 1, n))) do
  -- A reservation may have been made by a script that did not look at the records.
  if not value or value == STAND_IN or string.find(value, '^dl1:r:') then
    local owner, left = any_holder(ARGV[before + 4 * index + 2])
    if owner and (value or call('EXISTS', KEYS[index]) == 0) then
      -- The deletion lets the script write to a full server.
      call('DEL', KEYS[index])
      call('SET', KEYS[index], STAND_IN, 'PX', digits(left))
    elseif value == STAND_IN then
      call('DEL', KEYS[index])
    end
  end
end

serve()

local has_failed = {}
for at = 3, #reply do has_failed[reply[at][1]] = reply[at][2] ~= GRANTED end
for index = 1, n do
  local at = before + 4 * index
  local verb = ARGV[at + 3]
  if verb == 'hold' and not has_failed[index] then
    record(at, ARGV[at + 4])
  elseif verb == 'check' and not has_failed[index] and not call('ZSCORE', records, ours .. ARGV[at + 1]) then
    -- The removal lets the script write to a full server.
    remove(ours .. ARGV[at + 1])
    record(at, call('PTTL', KEYS[index]))
  elseif verb == 'force' then
    for owner in any_holder, ARGV[at + 2] do
      remove(owner)
      redis.pcall('PUBLISH', channel .. string.sub(owner, 1, 32), owner)
    end
  end
end
write_records()
return reply
