-- The end of a renewal: it serves one of several holders, a downgrade, and an owner that has lost.

for _, index in ipairs(rest) do
  local at, lock = HEADER + 2 * index, open(index)
  local number, token_text = string.match(ARGV[at - 1], '^(.*):(%d+):$')
  local owner, token, lease = client .. '-' .. number, tonumber(token_text), tonumber(ARGV[at])
  local own, own_token = find(lock, owner)
  if own == 'h' and own_token == token then
    extend(lock, owner, lease)
  elseif awaits_downgrade(lock, owner) and lock.token == token then
    -- On a full server, this lets the next write through.
    extend(lock, lock.owner, lease)
    write_string(lock, lock.state, owner, token, lease)
    admit_waiters(lock)
  else
    report(index, NOT_OWNER)
  end
  close(lock)
end
return reply
