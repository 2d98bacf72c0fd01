-- The end of the exchange. It serves, in order, the requests that uncontended.lua has left.

for _, index in ipairs(contended) do
  local lock = open(index)
  if index <= releases then
    local at = HEADER + 2 * (index - 1)
    release(lock, index, client .. '-' .. ARGV[at + 1], tonumber(ARGV[at + 2]))
  else
    local at = first_acquire + 3 * (index - releases - 1)
    local owner, lease = client .. '-' .. ARGV[at + 1], tonumber(ARGV[at + 2])
    acquire(lock, index, owner, reply[1], lease, ARGV[at + 3] == '1')
  end
  close(lock)
end
return reply
