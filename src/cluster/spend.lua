-- Spends from one allowance, by the same algorithm as a local limit, on this server's clock.
--
-- The allowance is a string of records, each a double and 32 bits, both big-endian. First come the
-- buckets, oldest first: the time of the last admission in microseconds, and the count. A record
-- whose double is negative is a note: its value negated, and its kind. Release 0.1 takes a note for
-- a bucket that has expired.
--
-- KEYS: the allowance under each name that some replica may know its rule by, and last one that is
--       unique to this call.
-- ARGV: limit, period, bucket length, lease length, the least that is of use, what is needed now,
--       what is wanted as a lease on top, and then pairs of a word and a number. A time in the place
--       of the word gives back what was counted then.
-- Reply: now, what was granted, the time at which it was counted, the allowance.
local HIGH_BITS, HELD, REVISED, RESET, LEASED, LIMIT = 0, 1, 2, 3, 4, 5
local WORD, MAX_COUNT, LONGEST_DEBT = 2 ^ 32, 2 ^ 54, 366 * 86400 * 1000000
local limit, period, bucket, lease = tonumber(ARGV[1]), tonumber(ARGV[2]), tonumber(ARGV[3]), tonumber(ARGV[4])
local least, needed, wanted = tonumber(ARGV[5]), tonumber(ARGV[6]), tonumber(ARGV[7])
local clock = redis.call('TIME')
local now = clock[1] * 1000000 + clock[2]

-- A calendar gives the boundaries around the caller's date, which must be near enough to ours.
local first_update, boundaries = 8, nil
while ARGV[first_update] == 'boundary' do
  boundaries = boundaries or {}
  boundaries[#boundaries + 1], first_update = tonumber(ARGV[first_update + 1]), first_update + 2
end
if boundaries and (now < boundaries[1] or now >= boundaries[#boundaries - 1]) then
  return { now, 0, 0, '' }
end

local function bucket_end(time)
  if not boundaries then return time - time % bucket + bucket end
  for _, boundary in ipairs(boundaries) do
    if time < boundary then return boundary end
  end
  return time + period - (time - boundaries[#boundaries]) % period
end

local function expiry(last)
  return boundaries and bucket_end(last) or last + period
end

-- The fullest counts, since a replica that knows fewer of the names has written only to those.
local lasts, counts, used, notes, changed = nil, nil, -1, {}, false
for at = 1, #KEYS - 1 do
  local stored, its_lasts, its_counts, sum, is_live = redis.call('GET', KEYS[at]) or '', {}, {}, 0, false
  for offset = 1, #stored, 12 do
    local last, count = struct.unpack('>dI4', stored, offset)
    if last >= 0 then
      is_live = expiry(last) > now
      if is_live then
        its_lasts[#its_lasts + 1], its_counts[#its_counts + 1], sum = last, count, sum + count
      end
    elseif count ~= HIGH_BITS then
      notes[count] = math.max(notes[count] or 0, -last)
    elseif is_live then
      its_counts[#its_counts], sum = its_counts[#its_counts] - last * WORD, sum - last * WORD
    end
  end
  if sum > used then
    lasts, counts, used, changed = its_lasts, its_counts, sum, at > 1
  end
end

local function add(time, count)
  local at, edge = #lasts, bucket_end(time)
  while at > 0 and lasts[at] >= edge do at = at - 1 end
  if at > 0 and bucket_end(lasts[at]) == edge then
    lasts[at], counts[at] = math.max(lasts[at], time), counts[at] + count
  elseif count > 0 then
    table.insert(lasts, at + 1, time)
    table.insert(counts, at + 1, count)
  end
  used = used + count
end

local function remove(at, count)
  count = math.min(count, counts[at])
  counts[at], used = counts[at] - count, used - count
  return count
end

-- What is beyond the limit is given the later time at which it would have been admitted. What is
-- owed already gets its times anew.
local function owe(count)
  local most = math.floor(notes[LIMIT] or limit)
  count = math.max(0, math.min(count, MAX_COUNT - used))
  while most > 0 and #lasts > 0 and lasts[#lasts] >= bucket_end(now + lease) do
    count = count + remove(#lasts, counts[#lasts])
    lasts[#lasts], counts[#counts] = nil, nil
  end
  local debt, periods_ahead = most > 0 and math.max(0, count - math.max(0, most - used)) or 0, 0
  if debt < count then add(now, count - debt) end
  while debt > 0 do
    local periods = math.max(1, math.floor(math.min(debt / most, periods_ahead / 4)))
    local part, time, left = math.min(debt, periods * most), now, used
    for at = 1, #lasts do
      if left <= math.max(0, most - part) then break end
      time, left = expiry(lasts[at]), left - counts[at]
    end
    time = time + (periods - (boundaries and 0.5 or 1)) * period
    add(math.floor(math.min(time, now + LONGEST_DEBT)), part)
    debt, periods_ahead = debt - part, periods_ahead + periods
  end
end

-- Each replica counts too, and forgets that when this note changes. It lasts as long as their counts.
local function revise()
  notes[REVISED] = math.max((notes[REVISED] or 0) + 1, expiry(math.max(now, lasts[#lasts] or 0)))
end

-- The caller's limit is noted if it came with the request. No note can be zero, so that is a half.
if least > 0 or ARGV[first_update] == 'limit' then
  local noted = nil
  if ARGV[first_update] == 'limit' then noted, first_update = math.max(limit, 0.5), first_update + 2 end
  notes[LIMIT], changed = noted, changed or noted ~= notes[LIMIT]
end

-- A call is sent again if its reply was lost, and must not run its updates twice.
if #ARGV > first_update and redis.call('SET', KEYS[#KEYS], '', 'NX', 'EX', 10) then
  changed = true
  for arg = first_update, #ARGV, 2 do
    local word, number = ARGV[arg], tonumber(ARGV[arg + 1])
    if word == 'spend' then
      owe(number)
    elseif word == 'credit' then
      revise()
      for at = #lasts, 1, -1 do number = number - remove(at, number) end
      owe(0)
    elseif word == 'reset' then
      revise()
      lasts, counts, used = {}, {}, 0
      notes[HELD], notes[RESET] = nil, math.max(now, notes[LEASED] or 0, (notes[RESET] or 0) + 1)
    elseif word == 'hold' then
      notes[HELD] = math.max(notes[HELD] or 0, now + number)
    elseif word == 'release' then
      notes[HELD] = nil
    elseif tonumber(word) > (notes[RESET] or 0) then
      local time = tonumber(word)
      for at = 1, #lasts do
        if time <= lasts[at] and bucket_end(time) == bucket_end(lasts[at]) then remove(at, number) end
      end
      owe(0)
    end
  end
end

local room, granted, counted_at = limit - used, 0, 0
if least > 0 and room >= least and (notes[HELD] or 0) <= now then
  granted = math.min(needed, room)
  -- Half of the room stays for other replicas, and no lease runs into a calendar's next window.
  local may_lease = not boundaries or expiry(now + lease) == expiry(now)
  local leased = may_lease and math.min(wanted, math.floor((room - granted) / 2)) or 0
  -- A lease may be used until it expires, so that is when it is counted.
  counted_at = math.max(leased > 0 and now + lease or now, (notes[RESET] or 0) + 1)
  if leased > 0 then notes[LEASED] = counted_at end
  granted, changed = granted + leased, true
  add(counted_at, granted)
  owe(0)
end

local packed, ends = {}, 0
for at = 1, #lasts do
  local high_bits = math.floor(counts[at] / WORD)
  if counts[at] > 0 then
    packed[#packed + 1], ends = struct.pack('>dI4', lasts[at], counts[at] - high_bits * WORD), expiry(lasts[at])
  end
  if high_bits > 0 then packed[#packed + 1] = struct.pack('>dI4', -high_bits, HIGH_BITS) end
end
if next(notes) then
  local held, revised = notes[HELD] or 0, notes[REVISED] or 0
  ends = math.max(ends, held, revised)
  local lives_until = { held, revised, revised, (notes[LEASED] or 0) + lease, ends }
  for kind = HELD, LIMIT do
    if notes[kind] and lives_until[kind] > now then
      packed[#packed + 1] = struct.pack('>dI4', -notes[kind], kind)
    end
  end
end
local stored = table.concat(packed)
for at = 1, changed and #KEYS - 1 or 0 do
  if ends <= now then
    redis.call('DEL', KEYS[at])
  else
    local lifetime = math.ceil((ends - now) / 1000) + 1
    redis.call('SET', KEYS[at], stored, 'PX', string.format('%.0f', lifetime))
  end
end
return { now, granted, counted_at, stored }
