-- Sends one request to `short` and to `long`, which the test puts before this, each on its own keys.
--
-- ARGV    the time in milliseconds, and then the exchange's own arguments
-- Reply   for each of the two, what it did as JSON; then 1 if `short` returned early, or 0

-- The clock is the test's. Expiries and messages are only noted, so that both runs see the same.
local function observe(exchange, side)
  local keys, noted, server = {side .. 'lock', side .. 'queue', side .. 'counter'}, {}, {}
  local function note(subject, detail) noted[#noted + 1] = subject .. ' ' .. detail end
  function server.call(name, key, ...)
    local words = {...}
    if name == 'TIME' then return {0, ARGV[1] * 1000} end
    if name == 'PTTL' then return 7 end
    if name == 'PUBLISH' then return note(key, words[1]) end
    if name == 'PEXPIRE' then return note(string.sub(key, 2), words[1]) end
    local expires = name == 'SET' and words[#words - 1] == 'PX'
    local answer = redis.call(name, key, unpack(words, 1, #words - (expires and 2 or 0)))
    if expires and answer then note(string.sub(key, 2), words[#words]) end
    return answer
  end
  server.pcall = server.call

  local reply, stored = exchange(keys, {unpack(ARGV, 2)}, server), {}
  for at, key in ipairs(keys) do
    local is_set = redis.call('TYPE', key).ok == 'zset'
    stored[at] = is_set and redis.call('ZRANGE', key, 0, -1, 'WITHSCORES') or redis.call('GET', key)
  end
  return cjson.encode({reply, stored, noted})
end

return {observe(short, 'a'), observe(long, 'b'), is_early and 1 or 0}
