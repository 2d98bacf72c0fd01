-- The end of a renewal: it serves one of several holders, a downgrade, and an owner that has lost.

local function serve(index)
  local at, lock = HEADER + 2 * index, open(index)
  local number, token_text = string.match(ARGV[at - 1], '^(.*):(%d+):$')
  local owner, token, lease = client .. '-' .. number, tonumber(token_text), tonumber(ARGV[at])
  local own, own_token = find(lock, owner)
  local is_downgrade = awaits_downgrade(lock, owner) and lock.token == token
  if not (own == 'h' and own_token == token or is_downgrade) then
    report(index, NOT_OWNER)
  elseif lease > 0 and is_downgrade then
    -- On a full server, this lets the next write through.
    extend(lock, lock.owner, lease)
    write_string(lock, lock.state, owner, token, lease)
    admit_waiters(lock)
  elseif lease > 0 then
    extend(lock, owner, lease)
  end
  close(lock)
end

for _, index in ipairs(rest) do isolated(serve, index) end
return reply
