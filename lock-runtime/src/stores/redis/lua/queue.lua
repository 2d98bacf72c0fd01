-- Functions on a lock's queue, which is one sorted set.
--
-- A waiting owner's score is its ticket, above zero. A client's score is minus the time, in
-- milliseconds, until which its owners count as alive. For example, with "c-7" at 1, "c-9" at 2 and
-- "c" at -5000, the client c has two places, and both are alive until the time is 5000.

local ALIVE_MS = 2000

local function first_in(queue)
  return call('ZRANGEBYSCORE', queue, '(0', '+inf', 'LIMIT', 0, 1)[1]
end

-- Gives the first live owner and how long it stays so, dropping the dead ones before it.
local function first_alive(queue)
  while true do
    local owner = first_in(queue)
    if not owner then
      call('DEL', queue)
      return nil
    end
    local left = -(tonumber(call('ZSCORE', queue, string.sub(owner, 1, 32))) or 0) - now_ms()
    if left > 0 then return owner, left end
    call('ZREM', queue, owner)
  end
end

-- Keeps all of this client's places alive. A queue that nobody keeps alive expires.
local function heartbeat(queue)
  call('ZADD', queue, digits(-now_ms() - ALIVE_MS), client)
  call('PEXPIRE', queue, ALIVE_MS)
end

-- Takes a place: with the given ticket, or else at the back unless the owner has one. Says whether
-- the place is new.
local function join(queue, owner, ticket)
  if not ticket and not call('ZSCORE', queue, owner) then
    call('ZREMRANGEBYSCORE', queue, digits(-now_ms()), 0)
    ticket = math.max(tonumber(call('ZREVRANGE', queue, 0, 0, 'WITHSCORES')[2]) or 0, 0) + 1
  end
  local is_new = ticket and call('ZADD', queue, digits(ticket), owner) == 1
  heartbeat(queue)
  return is_new
end

-- Gives up a place, and says whether others still wait.
local function leave(queue, owner)
  call('ZREM', queue, owner)
  if first_in(queue) then return true end
  call('DEL', queue)
  return false
end

-- Makes the owner the lock's only holder, once it has left the queue.
local function hold_alone(key, queue, owner, token, lease, others_wait)
  call('SET', key, as_string(others_wait and 'w' or 'h', owner, token, holder), 'PX', digits(lease))
  if others_wait then heartbeat(queue) end
end

-- The calling client hears of its own owners in the reply, which spares both sides a message. The
-- user may have no right to channels. Other clients' waiters then poll.
local function wake(owner)
  local its_client = string.sub(owner, 1, 32)
  if its_client == client then return report(0, 0, 0, owner) end
  redis.pcall('PUBLISH', channel .. its_client, owner)
end
