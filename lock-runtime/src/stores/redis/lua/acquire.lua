-- The part of the exchange that serves an acquire with rivals, or a repeated one.

local function acquire(lock, index, owner, token, lease, queues)
  local own, own_token = find(lock, owner)
  if own == 'h' then
    -- The same request again.
    extend(lock, owner, lease)
    return report(index, GRANTED, own_token)
  end
  -- This request shows that its client is alive, so `admits` must not drop its places as dead.
  if queues and not own and may_have_room(lock) then heartbeat(lock.queue) end
  if own or admits(lock, owner) then return grant(lock, owner, token, lease) end
  local has_joined = queues and join(lock.queue, owner)
  if queues then mark_awaited(lock) end
  refuse(lock, index, has_joined)
end
