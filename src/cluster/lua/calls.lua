
-- Answers a batch of calls, each for one allowance. `batch.rs` writes them.
--
-- ARGV[1] has a record for each call: how many keys it has of each sort, where in ARGV its terms and
-- its details are, and the permits that it needs. Its keys are the allowance under each name of its
-- rule, then names that count only if they exist, then the cell that keys without room share, as it is
-- named now and before any reloads, and last one that marks its updates as made. The number of cells is
-- doubled, and is odd if the key is to count in its cell.
--
-- The reply is the time, and for each call what was granted, when that was counted, the allowance, and
-- whether that is the cell's. A plain call that got all that it needed, now, has only the allowance.
local IF_OVER_LIMIT, ALWAYS = 1, 2

local values, written = redis.pcall('MGET', unpack(KEYS)), {}
-- An ACL that was written for release 0.1 has no MGET.
if values.err then
  values = {}
  for at, key in ipairs(KEYS) do values[at] = redis.call('GET', key) end
end

local function read(at)
  return written[KEYS[at]] or values[at] or ''
end

-- A calendar has five boundaries around the caller's date, and goes by the one window that holds now.
local function read_terms(at)
  local period, bucket, boundaries = ARGV[at + 2] + 0, ARGV[at + 3] + 0, nil
  local terms = {
    kind = ARGV[at], limit = ARGV[at + 1] + 0, period = period, bucket = bucket,
    lease = ARGV[at + 4] + 0, spreads = ARGV[at + 5] + 0,
  }
  if terms.kind == 'calendar' then
    boundaries = {}
    for number = 1, 5 do boundaries[number] = ARGV[at + 5 + number] + 0 end
    terms.kind, terms.boundaries = 'window', boundaries
    terms.is_off_date = now < boundaries[1] or now >= boundaries[4]
  end
  function terms.bucket_end(time)
    if not boundaries then return time - time % bucket + bucket end
    for _, boundary in ipairs(boundaries) do
      if time < boundary then return boundary end
    end
    return time + period - (time - boundaries[5]) % period
  end
  terms.expiry = boundaries and terms.bucket_end or function(last) return last + period end
  -- When the present bucket began, and the last time that no longer counts.
  terms.edge, terms.oldest = now - now % bucket, now - period
  for _, boundary in ipairs(boundaries or {}) do
    if boundary <= now then terms.edge, terms.oldest = boundary, boundary - 1 end
  end
  return terms
end

local function lifetime_until(time)
  return string.format('%.0f', math.ceil((time - now) / 1000) + 1)
end

-- The details are triples of a word and two numbers. Settings come first, and then updates.
local function read_call(needed, from, to)
  local call = { least = needed, needed = needed, first_update = to + 1 }
  for at = from, to, 3 do
    if ARGV[at] == 'updates' then
      call.first_update = at + 3
      break
    end
    call[ARGV[at]] = tonumber(ARGV[at + 1])
  end
  return call
end

local function load_spread(keys, copies, terms)
  local it = load(copies, terms.expiry)
  if terms.spreads == ALWAYS or terms.spreads == IF_OVER_LIMIT and it.used > terms.limit then
    local is_spread = false
    for at, key in ipairs(keys) do
      local pieces = spread(key, copies[at] or '', terms)
      copies[at], is_spread = pieces or copies[at], is_spread or pieces ~= nil
    end
    it = load(copies, terms.expiry)
    it.is_changed = it.is_changed or is_spread
  end
  return it
end

local function answer(first, names, guesses, cells, joins, marker, terms, needed, from, to)
  local call, keys, copies, is_new = read_call(needed, from, to), {}, {}, true
  if terms.is_off_date then return { 0, 0, '', 0 } end
  -- A call is sent again if its reply was lost, or at a new primary, and must not make its updates twice.
  local is_news = not marker or redis.call('SET', marker, '', 'NX', 'EX', call.mark or 10)
  if call.replay and not is_news then return { 0, 0, '', 0 } end

  for at = first, first + names + guesses - 1 do
    local stored = read(at)
    if stored ~= '' or at < first + names then keys[#keys + 1], copies[#copies + 1] = KEYS[at], stored end
    is_new = is_new and stored == ''
  end
  -- A key that has nothing of its own may have spent in its cell, and so starts from there.
  local is_of_cell = false
  if is_new and cells > 0 then
    copies = {}
    for at = 1, cells do
      copies[at] = read(first + names + guesses + at - 1)
      is_of_cell = is_of_cell or copies[at] ~= ''
    end
    if joins then keys = { KEYS[first + names + guesses] } end
  end
  local it = load_spread(keys, copies, terms)
  local notes, update, grant = it.notes, kinds[terms.kind](it, terms, call)

  -- The caller's limit is noted if it came with the request. No note can be zero, so that is a half.
  if call.least > 0 or call.limit then
    local noted = call.limit and math.max(terms.limit, 0.5)
    notes[LIMIT], it.is_changed = noted, it.is_changed or noted ~= notes[LIMIT]
  end
  if is_news and call.first_update <= to then
    it.is_changed = true
    for at = call.first_update, to, 3 do
      local word, number, time = ARGV[at], tonumber(ARGV[at + 1]), tonumber(ARGV[at + 2])
      update_hold(it, terms, word, number, time)
      if word ~= 'hold' and word ~= 'release' then update(word, number, time) end
    end
  end
  local granted, counted_at = 0, 0
  if call.least > 0 and (notes[HELD] or 0) <= now then granted, counted_at = grant() end

  local stored, ends = dump(it, terms)
  for _, key in ipairs((it.is_changed or granted > 0) and keys or {}) do
    written[key] = stored
    if ends <= now then
      redis.call('DEL', key)
    else
      redis.call('SET', key, stored, 'PX', lifetime_until(ends))
    end
  end
  return { granted, counted_at, stored, is_of_cell and 1 or 0 }
end

local records, replies, first, terms_at = ARGV[1], { now }, 1, 0
local terms, limit, oldest, edge, lifetime
local call, sub, KEYS = redis.call, string.sub, KEYS
for offset = 1, #records, 24 do
  local names, guesses, cell, marks, at, from, to, needed = unpack_record('>BBBBI4I4I4d', records, offset)
  if at ~= terms_at then
    terms_at, terms = at, read_terms(at)
    limit, oldest, edge = terms.is_off_date and 0 or terms.limit, terms.oldest, terms.edge
    lifetime = lifetime_until(terms.expiry(now))
  end
  local joins, cells = cell % 2 == 1, (cell - cell % 2) / 2
  local others = first + names + guesses + cells

  -- Most calls have no details, and find a plain window with room. They need no tables.
  local stored = from > to and not joins and (written[KEYS[first]] or values[first] or '')
  for other = first + 1, others - 1 do
    local is_name = other < first + names
    if not stored then break end
    if is_name or stored == '' or other < first + names + guesses then
      stored = (written[KEYS[other]] or values[other] or '') == (is_name and stored or '') and stored
    end
  end
  local used, start, last, count = needed, 1, 0, 0
  for record = 1, stored and #stored or 0, 12 do
    last, count = unpack_record('>dI4', stored, record)
    if last < 0 or last > now then
      stored = nil
      break
    elseif last > oldest then
      used = used + count
    else
      start = record + 12
    end
  end
  if stored and used <= limit and used < WORD then
    if last >= edge then
      stored = sub(stored, start, -13) .. pack('>dI4', now, count + needed)
    else
      stored = (start > 1 and sub(stored, start) or stored) .. pack('>dI4', now, needed)
    end
    for name = first, first + names - 1 do
      written[KEYS[name]] = stored
      call('SET', KEYS[name], stored, 'PX', lifetime)
    end
    replies[#replies + 1] = stored
  else
    local marker = marks > 0 and KEYS[others]
    replies[#replies + 1] = answer(first, names, guesses, cells, joins, marker, terms, needed, from, to)
  end
  first = others + marks
end
return replies
