-- Describes locks, and writes nothing. See header.lua for what all scripts share.
--
-- KEYS      the locks, and their queues unless a cluster is moving the slot
-- Request   ARGV: none
--           Default outcome: free. Otherwise TAKEN, whose text here has several lines: the number of
--           waiters, and then each entry as a string, with a space and the milliseconds that it has left

for index = 1, n do
  local key, queue = KEYS[index], KEYS[n + index]
  local state, value = read(key)
  if state then
    local left = call('PTTL', key)
    local lines = {queue and call('ZCOUNT', queue, '(0', '+inf') or ''}
    if state == 'set' then
      local entries = call('ZRANGEBYSCORE', key, digits(now_ms()), '+inf', 'WITHSCORES')
      for at = 1, #entries, 2 do
        local member, ends = entries[at], entries[at + 1]
        local entry_state, owner, process = string.match(member, '^(.):([^:]*):(.*)')
        local entry = as_string(entry_state, owner, token_of(key, member), process)
        lines[#lines + 1] = entry .. ' ' .. digits(ends - now_ms())
      end
    elseif value then
      lines[2] = value .. ' ' .. left
    end
    report(index, TAKEN, left, table.concat(lines, '\n'))
  end
end
return reply
