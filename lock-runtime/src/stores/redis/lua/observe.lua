-- Names the lone holders of locks, and writes nothing. See header.lua for what all scripts share.
--
-- KEYS      the locks
-- Request   ARGV: none
--           Default outcome: free. Otherwise TAKEN, without the time left. A sorted set has no
--           exclusive holder, so its entries are not read

for index = 1, n do
  local state, value = read(KEYS[index])
  if state then report(index, TAKEN, -1, state ~= 'set' and value) end
end
return reply
