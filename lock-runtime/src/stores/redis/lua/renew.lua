-- Renews leases. See header.lua for what all scripts share.
--
-- KEYS      the locks alone, so that a single renewal works while a cluster moves its slot. A call
--           with a downgrade in it has the queues too, unless the slot is moving
-- Request   ARGV: "<owner's number>:<token>:"; the lease in milliseconds, or 0 to leave it as it is
--           Default outcome: renewed. Otherwise NOT_OWNER
--
-- A renewal with a lease always writes, so a WAIT that follows it shows whether the replicas have the lock.
--
-- This file serves the lone holders, and mostly returns at its end. renew_rest.lua serves the others.

local values, rest = call('MGET', unpack(KEYS, 1, n)), {}
local alone, awaited = 'dl1:h:' .. client .. '-', 'dl1:w:' .. client .. '-'
for index = 1, n do
  local at = HEADER + 2 * index
  local value, grant = values[index], ARGV[at - 1]
  if value and (string.find(value, alone .. grant, 1, true) == 1
      or string.find(value, awaited .. grant, 1, true) == 1) then
    if ARGV[at] ~= '0' then call('PEXPIRE', KEYS[index], ARGV[at]) end
  else
    rest[#rest + 1] = index
  end
end

if not rest[1] then return reply end
