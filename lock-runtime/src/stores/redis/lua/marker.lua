-- Sets or deletes the markers by which `connect` checks that a proxy sends each key to its shard.
--
-- KEYS    the markers to set, or the one to delete
-- ARGV    for how many milliseconds to set them, or nothing to delete
-- Reply   how many markers it set or deleted

-- The deletion comes first, so that a full server lets the script go on writing.
local deleted = redis.call('DEL', KEYS[1])
if not ARGV[1] then return deleted end
for _, key in ipairs(KEYS) do redis.call('SET', key, 'x', 'PX', ARGV[1]) end
return #KEYS
