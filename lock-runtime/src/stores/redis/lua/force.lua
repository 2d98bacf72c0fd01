-- Frees one lock of all its holders, and wakes them. Each then renews, and so learns of its loss.
-- See header.lua for what all scripts share.
--
-- KEYS      the lock, and its queue unless a cluster is moving the slot
-- Request   ARGV: none
--           Default outcome: freed. NOT_OWNER: it was free. TAKEN: the value is not ours, and stays

local lock = open(1)
if not lock.state then
  report(1, NOT_OWNER)
elseif lock.state == '?' then
  report(1, TAKEN, -1)
else
  if lock.weights then
    for _, member in ipairs(call('ZRANGEBYSCORE', lock.key, '(0', '+inf')) do
      wake(string.match(member, '^.:([^:]*)'))
    end
  else
    wake(lock.owner)
  end
  clear(lock)
  admit_waiters(lock)
  close(lock)
end
return reply
