-- How an allowance is stored. The files of this folder but `heartbeat.lua` are joined into one script.
--
-- It is a string of records, each a double and 32 bits, both big-endian. First come the buckets,
-- oldest first: the time of the last admission in microseconds, and the count. A record whose double
-- is negative is a note: its value negated, and its kind. HIGH_BITS and HOLDER belong to the bucket
-- before them. Release 0.1 takes a note for a bucket that has expired.
local HIGH_BITS, HELD, REVISED, RESET, LEASED, LIMIT = 0, 1, 2, 3, 4, 5
local EMPTY_AT, TIME_TO_FILL, PERMIT_TIME, HOLDER, LOCKED_AT = 6, 7, 8, 9, 10
local WORD, LONGEST_DEBT = 2 ^ 32, 366 * 86400 * 1000000
local pack, unpack_record = struct.pack, struct.unpack
local clock = redis.call('TIME')
local now = clock[1] * 1000000 + clock[2]

-- Takes the fullest counts, since a replica that knows fewer of a rule's names has written only those.
local function load(copies, expiry)
  local it = { used = -1, notes = {} }
  for at, stored in ipairs(copies) do
    local lasts, counts, holders, sum, is_live = {}, {}, {}, 0, false
    for offset = 1, #stored, 12 do
      local last, count = unpack_record('>dI4', stored, offset)
      if last >= 0 then
        is_live = expiry(last) > now
        if is_live then lasts[#lasts + 1], counts[#counts + 1], sum = last, count, sum + count end
      elseif count ~= HIGH_BITS and count ~= HOLDER then
        it.notes[count] = math.max(it.notes[count] or 0, -last)
      elseif is_live and count == HOLDER then
        holders[#lasts] = -last
      elseif is_live then
        counts[#counts], sum = counts[#counts] - last * WORD, sum - last * WORD
      end
    end
    if sum > it.used then
      it.lasts, it.counts, it.holders, it.used, it.is_changed = lasts, counts, holders, sum, at > 1
    end
  end
  return it
end

-- Returns the string, and the time from which it says nothing.
local function dump(it, terms)
  local records, ends, notes = {}, 0, it.notes
  for at, last in ipairs(it.lasts) do
    local count = it.counts[at]
    if count > 0 then
      local high_bits = math.floor(count / WORD)
      records[#records + 1], ends = pack('>dI4', last, count - high_bits * WORD), terms.expiry(last)
      if high_bits > 0 then records[#records + 1] = pack('>dI4', -high_bits, HIGH_BITS) end
      if it.holders[at] then records[#records + 1] = pack('>dI4', -it.holders[at], HOLDER) end
    end
  end
  if next(notes) then
    local held, revised = notes[HELD] or 0, notes[REVISED] or 0
    local full_at = notes[EMPTY_AT] and notes[EMPTY_AT] + math.max(terms.bucket, terms.period) or 0
    ends = math.max(ends, held, revised, full_at)
    local leased = (notes[LEASED] or 0) + terms.lease
    local lives_until = { held, revised, revised, leased, ends, full_at, full_at, full_at, 0, held }
    for kind = HELD, LOCKED_AT do
      if notes[kind] and lives_until[kind] > now then
        records[#records + 1] = pack('>dI4', -notes[kind], kind)
      end
    end
  end
  return table.concat(records), ends
end

-- Each kind of limit is a function of an allowance, the rule's terms and a call. It returns one
-- function that makes an update, and one that grants permits and says at what time it counted them.
local kinds = {}
