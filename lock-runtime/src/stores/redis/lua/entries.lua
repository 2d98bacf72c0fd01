-- Functions on the entries of a lock, in either of the forms that format.lua describes.
--
-- A request begins with `open`, which gives the table that the others take, and ends with `close`.
-- A full server refuses SET, SETRANGE and ZADD as a script's first write, so the functions that
-- renewals and releases use begin with another.

local NO_LIMIT, DAY_MS = 0, 86400000

-- Gives the limit and the weight in an owner's id (see suffix.rs).
local function mode_of(owner)
  if string.find(owner, '^[^.]*%.s$') then return NO_LIMIT, 1 end
  local limit, weight = string.match(owner, '^[^.]*%.l(%d+)w(%d+)$')
  return tonumber(limit) or 1, tonumber(weight) or 1
end

local function clear(lock)
  call('DEL', lock.key)
  lock.state, lock.value, lock.owner, lock.weights = false, nil, nil, nil
end

-- Adds the weight of a set's member to the summary, or with a sign of -1 takes it off.
local function count(lock, member, sign)
  local limit, weight = mode_of(string.match(member, '^.:([^:]*)'))
  weight = (lock.weights[limit] or 0) + sign * weight
  lock.weights[limit], lock.is_changed = weight > 0 and weight or nil, true
end

local function add_member(lock, member, token, lease)
  if call('ZADD', lock.key, digits(now_ms() + lease), member) == 1 then count(lock, member, 1) end
  if token > 0 then call('ZADD', lock.key, '-' .. digits(token), 'token ' .. member) end
end

local function remove_member(lock, member)
  if call('ZREM', lock.key, member, 'token ' .. member) > 0 then count(lock, member, -1) end
end

-- Reads the lock of a request, and drops the entries that have ended.
local function open(index)
  local lock = {key = KEYS[index], queue = KEYS[n + index]}
  lock.state, lock.value, lock.owner, lock.token, lock.process = read(lock.key)
  if lock.state == 'set' then
    lock.weights = {}
    for limit, weight in string.gmatch(lock.value, '(%d+)=(%d+)') do
      lock.weights[tonumber(limit)] = tonumber(weight)
    end
    for _, member in ipairs(call('ZRANGEBYSCORE', lock.key, '(0', '(' .. digits(now_ms()))) do
      remove_member(lock, member)
    end
    if not next(lock.weights) then clear(lock) end
  end
  return lock
end

-- Brings a set's summary up to date, and has the key expire with its last entry.
local function close(lock)
  if not (lock.weights and lock.is_changed) then return end
  local summary = 'dl2'
  for limit, weight in pairs(lock.weights) do summary = summary .. ' ' .. limit .. '=' .. weight end
  if summary ~= lock.value then
    call('ZREMRANGEBYSCORE', lock.key, 0, 0)
    call('ZADD', lock.key, 0, summary)
  end
  local last = call('ZREVRANGE', lock.key, 0, 0, 'WITHSCORES')[2]
  call('PEXPIRE', lock.key, digits(last - now_ms() + 1))
end

-- The member of an entry of this client's, or of anyone's reservation.
local function member_of(state, owner)
  return state .. ':' .. owner .. ':' .. (state == 'r' and '' or holder)
end

-- Gives 'h' and the token if the owner holds the lock, or 'r' and the token on offer if it has a
-- reservation.
local function find(lock, owner)
  if lock.weights then
    for _, state in ipairs({'r', 'h'}) do
      local member = member_of(state, owner)
      if call('ZSCORE', lock.key, member) then return state, token_of(lock.key, member) end
    end
  elseif lock.owner == owner and lock.state ~= 'm' then
    return lock.state == 'r' and 'r' or 'h', lock.token
  end
end

-- Whether the owner's weight and the entries' together fit the smallest limit among them all.
local function fits(lock, owner)
  if not lock.state then return true end
  local limit, weight = mode_of(owner)
  if limit == 1 or lock.state == '?' then return false end
  local weights = lock.weights
  if not weights then
    local only_limit, only_weight = mode_of(lock.owner)
    weights = {[only_limit] = only_weight}
  end
  for their_limit, their_weight in pairs(weights) do
    weight = weight + their_weight
    if limit == NO_LIMIT or their_limit ~= NO_LIMIT and their_limit < limit then limit = their_limit end
  end
  return limit == NO_LIMIT or weight <= limit
end

-- Whether anyone at all could get another entry.
local function may_have_room(lock)
  return not lock.state or lock.weights or lock.owner and mode_of(lock.owner) ~= 1
end

local function write_string(lock, state, owner, token, lease)
  lock.state, lock.owner, lock.token = state, owner, token
  lock.process = state == 'r' and '' or holder
  lock.value = as_string(state, owner, token, lock.process)
  call('SET', lock.key, lock.value, 'PX', digits(lease))
end

-- Gives the owner an entry for `lease` milliseconds, in place of its reservation if it has one.
local function put(lock, state, owner, token, lease)
  if not lock.state or lock.state == 'r' and lock.owner == owner then
    return write_string(lock, state, owner, token, lease)
  end
  if not lock.weights then
    local first = (lock.state == 'w' and 'h' or lock.state) .. ':' .. lock.owner .. ':' .. lock.process
    local left = call('PTTL', lock.key)
    clear(lock)
    lock.state, lock.weights = 'set', {}
    add_member(lock, first, lock.token, left < 0 and DAY_MS or left)
  end
  remove_member(lock, member_of('r', owner))
  add_member(lock, member_of(state == 'w' and 'h' or state, owner), token, lease)
end

-- Removes the entry that `find` has given.
local function remove(lock, state, owner)
  if lock.weights then remove_member(lock, member_of(state, owner)) end
  if not (lock.weights and next(lock.weights)) then clear(lock) end
end

-- Has a holder's entry last for at least `lease` milliseconds more. It always writes.
local function extend(lock, owner, lease)
  if not lock.weights then
    return call('PEXPIRE', lock.key, digits(math.max(call('PTTL', lock.key), lease)))
  end
  local member = member_of('h', owner)
  local ends = math.max(tonumber(call('ZSCORE', lock.key, member)), now_ms() + lease)
  call('ZREM', lock.key, member)
  call('ZADD', lock.key, digits(ends), member)
  lock.is_changed = true
end

-- Ends a hold, and keeps its room for `time` milliseconds.
local function keep(lock, owner, token, time)
  if lock.weights then
    remove_member(lock, member_of('h', owner))
    add_member(lock, member_of('m', owner), token, time)
  else
    call('PEXPIRE', lock.key, digits(time))
    call('SETRANGE', lock.key, 4, 'm')
  end
end

-- Tells the release of a lone holder that it must look at the queue.
local function mark_awaited(lock)
  if lock.state == 'h' then
    call('SETRANGE', lock.key, 4, 'w')
    lock.state = 'w'
  end
end

-- Whether the lock's one holder is this shared owner, whose downgrade has not arrived.
local function awaits_downgrade(lock, owner)
  return (lock.state == 'h' or lock.state == 'w') and lock.owner .. '.s' == owner
end

-- Tells an owner that the lock is taken, and how soon its first entry ends.
local function refuse(lock, index, has_joined)
  local outcome = has_joined and JOINED or TAKEN
  if not lock.weights then return report(index, outcome, call('PTTL', lock.key), lock.value) end
  local first = call('ZRANGEBYSCORE', lock.key, '(0', '+inf', 'WITHSCORES', 'LIMIT', 0, 1)[2]
  report(index, outcome, first - now_ms())
end
