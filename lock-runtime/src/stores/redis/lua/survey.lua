-- Says which server this is, for how long it has been the primary, and whether it evicts keys.
--
-- A server does not know when it became the primary. Nor does its uptime say since when holders have
-- been able to renew: it may have been loading its data, or waiting behind a readiness probe. So the
-- first client to meet a server leaves a stamp, "<id> <time in milliseconds> <process>", and all
-- clients count from that.
--
-- KEYS    the stamp. A cluster node that does not serve that slot gets no key
-- ARGV    1   the id that the client last got from this address, or nothing
--         2   1 if the client has used another connection or server in this one's place, or 0
--         3   1 if the server did not know this script, as after a restart, or 0
--         4   1 to use the stamp, or 0 if the client has no restart delay
-- Reply   The server's id, which is "?" if INFO is refused; the milliseconds since it was first seen,
--         or -1 if its id is the one in ARGV[1]; its role, its eviction policy and its `maxmemory`,
--         each of which is empty if unknown.

local stamp, known, is_replacement = ARGV[4] == '1' and KEYS[1], ARGV[1], ARGV[2] == '1'

local function info(section)
  -- Each refusal would add to the server's ACL log, so a connection asks only once.
  local text = known ~= '?' and redis.pcall('INFO', section)
  return type(text) == 'string' and text or ''
end

local function field(text, name)
  local _, last = string.find(text, '\n' .. name .. ':', 1, true)
  return last and string.match(text, '^[^\r]*', last + 1) or ''
end

local server, replication, memory = info('server'), info('replication'), info('memory')
local run_id, role = field(server, 'run_id'), field(replication, 'role')
-- A promotion gives a server a new replication id, and it keeps the old one as its second.
local was_promoted = string.find(field(replication, 'master_replid2'), '[^0]')
local id = run_id == '' and '?' or run_id .. (was_promoted and field(replication, 'master_replid') or '')

-- A server forgets its promotion after an hour without replicas. It is the same server all the same.
local function is_this_server(other)
  return string.sub(other, 1, #id) == id
end

local function milliseconds_known()
  local time = redis.call('TIME')
  local now = time[1] * 1000 + math.floor(time[2] / 1000)
  -- Without INFO, the address of a function is all that tells one server's process from another's.
  local process = redis.sha1hex(tostring(redis.call))
  local stamped_id, since, stamped_process =
    string.match(stamp and redis.call('MGET', stamp)[1] or '', '^(%S+) (%d+) (%S+)$')
  local is_current = stamped_id and is_this_server(stamped_id)
  if id == '?' then is_current = stamped_process == process and not is_replacement and ARGV[3] == '0' end
  if is_current then return now - since end

  -- A prefix that is new to a long-running server need not wait.
  local uptime = tonumber(field(server, 'uptime_in_seconds')) or 0
  local is_settled = uptime >= 600 and not (stamped_id or was_promoted or is_replacement)
  since = is_settled and now - (uptime - 1) * 1000 or now
  if stamp and role ~= 'slave' then
    -- The deletion lets the script write to a full server.
    redis.call('DEL', stamp)
    redis.call('SET', stamp, string.format('%s %.0f %s', id, since, process))
  end
  return now - since
end

local age = is_this_server(known) and -1 or math.max(milliseconds_known(), 0)
return {id, age, role, field(memory, 'maxmemory_policy'), field(memory, 'maxmemory')}
