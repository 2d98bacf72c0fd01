-- Describes locks, and writes nothing. See header.lua for what all scripts share.
--
-- KEYS      the locks, and their queues unless a cluster is moving the slot
-- Request   ARGV: none
--           Default outcome: free. Otherwise TAKEN, whose text here has several lines: the number of
--           waiters, and then each entry as a string, with a space and the milliseconds that it has left

local function describe(key, queue, state, value, left)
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
  return table.concat(lines, '\n')
end

for index = 1, n do
  local key = KEYS[index]
  local state, value = read(key)
  if state then
    local left = call('PTTL', key)
    -- A damaged lock shows as held, like a value that is not ours, so that a listing goes on.
    local is_sound, text = pcall(describe, key, KEYS[n + index], state, value, left)
    report(index, TAKEN, left, is_sound and text)
  end
end
return reply
