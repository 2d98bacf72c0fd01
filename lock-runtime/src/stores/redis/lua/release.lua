-- The part of the exchange that serves a release with waiters, other holders or `min_hold`, or by an
-- owner that does not hold the lock. While a cluster moves a slot, a release may come without its
-- queue's key.

local function release(lock, index, owner, kept_for)
  if awaits_downgrade(lock, owner) then owner = lock.owner end
  local own, token = find(lock, owner)
  if own == 'h' and kept_for > 0 then
    keep(lock, owner, token, kept_for)
    -- The next waiter asks again, and so learns that the lease now ends sooner.
    local first = lock.queue and first_alive(lock.queue)
    if first then wake(first) end
    return
  end
  if own ~= 'h' then
    if lock.queue then leave(lock.queue, owner) end
    report(index, NOT_OWNER)
  end
  if own then remove(lock, own, owner) end
  -- A writer that only leaves the queue can let the readers behind it in, too.
  admit_waiters(lock)
end
