-- One node's part in a Redlock acquire, and in restoring a lock. See header.lua for what all scripts
-- share.
--
-- KEYS       the locks, the queues and the token counter
-- Request    ARGV: the owner's number, the name of a phase, and that phase's three numbers
-- reserve    1 to queue if refused, or 0; the owner's ticket, or 0 if it has none yet; 0
--            Outcome: RESERVED, GRANTED, TAKEN or JOINED
-- confirm    the lease in milliseconds; the first token; how many tokens
--            Default outcome: this node votes for the grant. Otherwise GRANTED if it has taken
--            the lock all the same, or else NOT_OWNER
-- withdraw   as for reserve. It always has the default outcome
-- restore    the lease in milliseconds, or 0 if the lock has been released; the first token; a
--            token that the counter must reach. It always has the default outcome
-- Reply      Its first number is this node's time in microseconds.
--
-- A client makes each owner's ticket from the nodes' times, so that all nodes order their queues
-- alike.

local phases = {}

-- Reserves the lock, and offers a token above all that this node has seen.
function phases.reserve(lock, index, owner, queues, ticket)
  local own, token = find(lock, owner)
  if own == 'h' then return report(index, GRANTED, token) end
  local has_joined
  if queues == 1 and (lock.state or call('EXISTS', lock.queue) == 1) then
    has_joined = join_with(lock.queue, owner, ticket)
    mark_awaited(lock)
  end
  if not (own or admits(lock, owner)) then return refuse(lock, index, has_joined) end
  local offer = next_token(counter)
  put(lock, 'r', owner, offer, RESERVATION_MS)
  report(index, RESERVED, offer)
end

-- Takes the lock with the highest token that a majority offered. This node votes for the grant only
-- if the owner's reservation is still there, with an offer no higher than that token: then nobody
-- has held the lock here with a higher token. A node that does not vote for it still takes the lock
-- if it can, so that the lock survives the loss of any minority. That is usual for the slowest
-- nodes, whose offers come from their clocks after the majority has made its own.
function phases.confirm(lock, index, owner, lease, token, tokens)
  local own, offer = find(lock, owner)
  if not own and lock.state == 'r' and not fits(lock, owner) then clear(lock) end
  if not (own == 'r' or not own and fits(lock, owner)) then return report(index, NOT_OWNER) end
  raise_counter(token + tokens - 1)
  grant(lock, owner, token, lease)
  if not (own == 'r' and is_covered(offer, token)) then report(index, GRANTED, token) end
end

-- Undoes a reservation after a failed vote. It never touches a holder, so it may arrive late.
function phases.withdraw(lock, _, owner, queues, ticket)
  if find(lock, owner) == 'r' then
    remove(lock, 'r', owner)
    if queues == 1 then join_with(lock.queue, owner, ticket) end
    admit_waiters(lock, owner)
  end
end

-- Whether all of a lock's entries have tokens below this one.
local function is_older(lock, token)
  if not lock.weights then return lock.owner and lock.state ~= 'r' and lock.token < token end
  return not call('ZRANGEBYSCORE', lock.key, '-inf', '-' .. digits(token), 'LIMIT', 0, 1)[1]
end

-- Follows a grant or a renewal that a majority has confirmed without this node. What conflicts with
-- it and has a lower token is from a grant that is over, and a reservation can't win while the
-- majority has the lock.
function phases.restore(lock, _, owner, lease, token, last_token)
  raise_counter(last_token)
  local own = find(lock, owner)
  if not own and not fits(lock, owner)
      and (is_older(lock, token) or lease > 0 and lock.state == 'r') then
    clear(lock)
    if lease == 0 then admit_waiters(lock) end
  end
  if lease > 0 and (own == 'r' or not own and fits(lock, owner)) then
    grant(lock, owner, token, lease)
  end
end

local function serve(index)
  local lock, owner, phase, first, second, third = open(index), request(index)
  phases[phase](lock, index, owner, first, second, third)
  close(lock)
end

for index = served + 1, n do isolated(serve, index) end
return reply
