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

local function request(index)
  local at = #ARGV - 4 * (n - index + 1)
  return client .. '-' .. ARGV[at + 1], ARGV[at + 2], ARGV[at + 3], tonumber(ARGV[at + 4])
end

local function remove(owner)
  return call('ZREM', records, owner, 'of ' .. owner) > 0
end

local function record(owner, score, milliseconds)
  call('ZADD', records, digits(now + milliseconds), owner, score, 'of ' .. owner)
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

for index = 1, n do
  local owner, score, verb, kept_for = request(index)
  if verb == 'release' and remove(owner) and kept_for > 0 then record(owner, score, kept_for) end
end

for index, value in ipairs(call('MGET', unpack(KEYS, 1, n))) do
  -- A reservation may have been made by a script that did not look at the records.
  if not value or value == STAND_IN or string.find(value, '^dl1:r:') then
    local _, score = request(index)
    local owner, left = any_holder(score)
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
  local owner, score, verb, lease = request(index)
  if verb == 'hold' and not has_failed[index] then
    record(owner, score, lease)
  elseif verb == 'check' and not has_failed[index] and not call('ZSCORE', records, owner) then
    -- The removal lets the script write to a full server.
    remove(owner)
    record(owner, score, call('PTTL', KEYS[index]))
  elseif verb == 'force' then
    for recorded in function() return any_holder(score) end do
      remove(recorded)
      redis.pcall('PUBLISH', channel .. string.sub(recorded, 1, 32), recorded)
    end
  end
end
return reply
