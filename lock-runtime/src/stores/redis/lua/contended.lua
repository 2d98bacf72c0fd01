-- The end of the exchange. It serves, in order, the requests that the earlier parts have left.

local function serve(index)
  local lock, owner, milliseconds, queues = open(index), request(index)
  if index <= releases then
    release(lock, index, owner, milliseconds)
  else
    acquire(lock, index, owner, reply[1], milliseconds, queues)
  end
  close(lock)
end

for position = served + 1, #contended do isolated(serve, contended[position]) end
return reply
