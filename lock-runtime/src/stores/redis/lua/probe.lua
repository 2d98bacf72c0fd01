-- Runs every command that the other scripts need, so that a missing right shows at connect. It
-- leaves nothing behind.
--
-- KEYS    a helper key to run them on, and perhaps one of another slot, to see if that is refused
-- ARGV    none
-- Reply   1, or the first error with the name of its command

local key = KEYS[1]
for _, command in ipairs({
  -- A script that begins with a deletion may go on writing to a full server.
  {'DEL', key}, {'TIME'}, {'PEXPIRE', key, 1000}, {'SET', key, 'x', 'PX', 1000},
  {'SETRANGE', key, 0, 'y'}, {'GET', key}, {'MGET', key}, {'EXISTS', key}, {'PTTL', key},
  {'DEL', key}, {'ZADD', key, 1, 'x'}, {'ZSCORE', key, 'x'}, {'ZCOUNT', key, 0, 1},
  {'ZRANGEBYSCORE', key, 0, 1}, {'ZREVRANGE', key, 0, 0}, {'ZREM', key, 'x'},
  {'ZREMRANGEBYSCORE', key, 0, 1},
}) do
  local answer = redis.pcall(unpack(command))
  if type(answer) == 'table' and answer.err then
    redis.pcall('DEL', key)
    return {err = answer.err .. ' (' .. command[1] .. ')'}
  end
end
return 1
