-- Functions that decide who enters a lock, from its entries and its queue.

-- How many more waiters this call may let in beside other holders. Each of them asks next, which
-- lets in more. So 100,000 readers neither block the server nor outwait their reservations.
local admissions_left = 256

-- Reserves room for each live waiter whose turn has come, and wakes it. It stops at `asker`, and
-- says whether it has left nobody ahead of that owner.
--
-- A reservation ends no later than its waiter would count as dead, so any number of dead waiters
-- delay the queue by ALIVE_MS at most.
local function admit_waiters(lock, asker)
  while lock.queue and may_have_room(lock) do
    local first, left = first_alive(lock.queue)
    if not first or first == asker then return true end
    if not fits(lock, first) or lock.state and admissions_left == 0 then break end
    if lock.state then admissions_left = admissions_left - 1 end
    call('ZREM', lock.queue, first)
    -- On Redlock a waiter can have a reservation already, with an offer that must stay.
    if not find(lock, first) then
      put(lock, 'r', first, 0, math.min(left, RESERVATION_MS))
      wake(first)
    end
  end
  return false
end

-- The admission rule (see admission.rs), for an owner that has no entry.
local function admits(lock, owner)
  return admit_waiters(lock, owner) and fits(lock, owner)
end

-- Makes the owner a holder, and lets in those behind it that fit too.
local function grant(lock, owner, token, lease)
  local others_wait = leave(lock.queue, owner)
  put(lock, others_wait and 'w' or 'h', owner, token, lease)
  if others_wait then
    heartbeat(lock.queue)
    admit_waiters(lock)
  end
end
