-- Live workers, and the upkeep that they share in place of a scheduler daemon.

local function worker_key(name)
  return P .. 'worker:' .. name
end

-- `code` picks those with one code version.
function workers.live(code)
  return call('ZRANGEBYSCORE', P .. 'live' .. (code and ':' .. code or ''), int(now), '+inf')
end

function workers.slots(code)
  local slots = 0
  for _, name in ipairs(workers.live(code)) do
    slots = slots + (call('HGET', worker_key(name), 'slots') or 0)
  end
  return math.max(slots, 1)
end

local function adopt_smallest_budget()
  local budget = math.huge
  for _, name in ipairs(workers.live()) do
    budget = math.min(budget, tonumber(call('HGET', worker_key(name), 'cache_size')) or budget)
  end
  call('HSET', P .. 'counters', 'budget', int(budget))
end

-- At most two workers do this per heartbeat, however many there are.
local function sweep()
  local swept, calm = unpack(call('HMGET', P .. 'counters', 'swept', 'calm'))
  local gap = now - (swept or now)
  if swept and gap >= 0 and gap < POLICY.heartbeat * 500 then return end
  -- After a long gap it may be Redis that was away, so workers get time to renew their leases.
  if gap > POLICY.lease * 500 then calm = from_now(POLICY.lease / 2) end
  call('HSET', P .. 'counters', 'swept', int(now), 'calm', calm or 0)
  if now >= tonumber(calm or 0) then tasks.expire_leases() end
  submissions.sweep()
  adopt_smallest_budget()
  call('ZREMRANGEBYSCORE', P .. 'quarantine', '-inf', int(now))
  if full then cache.trim(cache.bytes() / 2) end
end

-- Each attempt is its token and its tasks, separated by spaces. Returns how many messages the
-- worker could take.
function ops.heartbeat(name, code, release, state, slots, cache_size, ...)
  local attempts, lifetime = {...}, int(POLICY.lease * 1000)
  local is_new = call('HSETNX', worker_key(name), 'started', int(now)) == 1
  call('HSET', worker_key(name), 'code', code, 'release', release, 'state', state,
    'slots', slots, 'busy', #attempts, 'cache_size', cache_size)
  call('PEXPIRE', worker_key(name), lifetime)
  for _, index in ipairs({P .. 'live', P .. 'live:' .. code}) do
    call('ZREMRANGEBYSCORE', index, '-inf', int(now))
    call('ZADD', index, from_now(POLICY.lease), name)
    call('PEXPIRE', index, lifetime)
  end
  if is_new then adopt_smallest_budget() end
  for _, attempt in ipairs(attempts) do
    local parts = words(attempt)
    for index = 2, #parts do tasks.renew(parts[index], parts[1]) end
  end
  sweep()
  tasks.replace_lost_messages(code)
  return full and 0 or tasks.backlog(code)
end

function ops.retire(name, code)
  call('DEL', worker_key(name))
  call('ZREM', P .. 'live', name)
  call('ZREM', P .. 'live:' .. code, name)
end

function ops.workers()
  local found = {}
  for index, name in ipairs(workers.live()) do
    found[index] = {name, call('HGETALL', worker_key(name))}
  end
  return found
end
