-- Spends from one allowance, by the same algorithm as a local limit, on this server's clock.
--
-- The allowance is a string of buckets, oldest first. Each is the time of its last admission in
-- microseconds (a double) and its count (32 bits), both big-endian.
--
-- KEYS: the allowance under each name that some replica may know its rule by, and last one that is
--       unique to this call.
-- ARGV: limit, period, bucket length, lease length, the least that is of use, what is needed now,
--       what is wanted as a lease on top, and then a time and a count for each thing given back.
-- Reply: now, what was granted, the time at which it was counted, the buckets.
local limit, period, bucket, lease = tonumber(ARGV[1]), tonumber(ARGV[2]), tonumber(ARGV[3]), tonumber(ARGV[4])
local least, needed, wanted = tonumber(ARGV[5]), tonumber(ARGV[6]), tonumber(ARGV[7])
local clock = redis.call('TIME')
local now = clock[1] * 1000000 + clock[2]

-- The fullest counts, since a replica that knows fewer of the names has written only to those.
local stored, changed = redis.call('GET', KEYS[1]) or '', false
local function live(buckets)
  local sum = 0
  for offset = 1, #buckets, 12 do
    local last, count = struct.unpack('>dI4', buckets, offset)
    sum = sum + (last + period > now and count or 0)
  end
  return sum
end
for at = 2, #KEYS - 1 do
  local earlier = redis.call('GET', KEYS[at]) or ''
  if live(earlier) > live(stored) then
    stored, changed = earlier, true
  end
end

-- A call is sent again if its reply was lost, and must not give back twice.
local gives_back = #ARGV > 7 and redis.call('SET', KEYS[#KEYS], '', 'NX', 'EX', 10)

local lasts, counts, used = {}, {}, 0
for offset = 1, #stored, 12 do
  local last, count = struct.unpack('>dI4', stored, offset)
  for arg = 8, gives_back and #ARGV or 0, 2 do
    local time = tonumber(ARGV[arg])
    if time <= last and last - last % bucket <= time then
      count, changed = math.max(0, count - tonumber(ARGV[arg + 1])), true
    end
  end
  if count > 0 and last + period > now then
    lasts[#lasts + 1], counts[#counts + 1], used = last, count, used + count
  end
end

local room, granted, counted_at = limit - used, 0, 0
if least > 0 and room >= least then
  granted = math.min(needed, room)
  -- Half of the room stays for other replicas.
  local leased = math.min(wanted, math.floor((room - granted) / 2))
  -- A lease may be used until it expires, so that is when it is counted.
  counted_at = math.max(leased > 0 and now + lease or now, lasts[#lasts] or 0)
  granted, changed = granted + leased, true
  if #lasts > 0 and lasts[#lasts] >= counted_at - counted_at % bucket then
    lasts[#lasts], counts[#counts] = counted_at, counts[#counts] + granted
  else
    lasts[#lasts + 1], counts[#counts + 1] = counted_at, granted
  end
end

local packed = {}
for at = 1, #lasts do
  packed[at] = struct.pack('>dI4', lasts[at], counts[at])
end
stored = table.concat(packed)
for at = 1, changed and #KEYS - 1 or 0 do
  if #lasts == 0 then
    redis.call('DEL', KEYS[at])
  else
    local lifetime = math.ceil((lasts[#lasts] + period - now) / 1000) + 1
    redis.call('SET', KEYS[at], stored, 'PX', string.format('%.0f', lifetime))
  end
end
return { now, granted, counted_at, stored }
