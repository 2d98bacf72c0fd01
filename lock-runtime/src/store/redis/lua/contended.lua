-- The end of the exchange. It serves, in order, the requests that the earlier parts have left.

for position = served + 1, #contended do
  local index = contended[position]
  local lock, owner, milliseconds, queues = open(index), request(index)
  if index <= releases then
    release(lock, index, owner, milliseconds)
  else
    acquire(lock, index, owner, reply[1], milliseconds, queues)
  end
  close(lock)
end
return reply
