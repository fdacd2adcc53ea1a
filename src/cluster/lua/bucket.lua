
-- A token bucket, or even spacing: the time at which the bucket was, or will be, empty.
--
-- `terms.bucket` is the time that it takes to fill, or zero if it holds only the request at hand.
-- A caller that can `wait` gets the next turn within that time, and those of `terms.lease` more.
-- Turns that were given back after others had been reserved are spare. They are kept as buckets are.
function kinds.bucket(it, terms, call)
  local notes, each = it.notes, terms.period / math.max(terms.limit, 1)

  -- Under another plan or rate, as much has been taken from a bucket as before.
  if terms.bucket > 0 then
    local old_fill, old_each = notes[TIME_TO_FILL], notes[PERMIT_TIME]
    if notes[EMPTY_AT] and old_each and (old_each ~= each or old_fill ~= terms.bucket) then
      local taken = math.max(0, notes[EMPTY_AT] + old_fill - now) / old_each
      notes[EMPTY_AT] = math.max(1, math.ceil(now + math.min(taken * each - terms.bucket, LONGEST_DEBT)))
      it.is_changed = true
    end
    notes[TIME_TO_FILL], notes[PERMIT_TIME] = terms.bucket, each
  end

  for at, turn in ipairs(it.lasts) do
    if turn < now then it.counts[at] = 0 end
  end

  local function empty_at(time, depth)
    return math.max(notes[EMPTY_AT] or 0, time - depth)
  end

  local function update(word, number, time)
    local taken = math.ceil(number * each)
    if word == 'spend' or word == 'reserved' then
      notes[EMPTY_AT] = math.min(empty_at(now, terms.bucket) + taken, now + LONGEST_DEBT)
    elseif word == 'admitted' then
      -- Each replica kept to its share, so together they can only have emptied it.
      local before = empty_at(now - time, terms.bucket)
      notes[EMPTY_AT] = math.max(before, math.min(before + taken, now))
    elseif word == 'reset' then
      notes[EMPTY_AT], it.lasts, it.counts = nil, {}, {}
    elseif notes[EMPTY_AT] then
      local back = math.floor(number * each)
      -- What it has regained since can't come back again, and a turn that others have come after is spare.
      if word == 'give back' and terms.bucket > 0 and time <= now then
        back = math.max(0, math.min(back, time + terms.bucket - now))
      elseif word == 'give back' and time ~= notes[EMPTY_AT] then
        back = 0
        local at = #it.lasts + 1
        while at > 1 and it.lasts[at - 1] > time do at = at - 1 end
        if time > now then
          table.insert(it.lasts, at, time)
          table.insert(it.counts, at, number)
        end
      end
      notes[EMPTY_AT] = math.max(1, notes[EMPTY_AT] - back)
    end
  end

  local function grant()
    for at, turn in ipairs(it.lasts) do
      -- The request takes the first of the turns that end at this one, and the others stay spare.
      local granted = math.min(call.needed, it.counts[at])
      local rest = math.min(it.counts[at] - granted, math.floor((turn - now) / each))
      local own = math.ceil(turn - rest * each)
      if granted >= call.least and own <= now + (call.wait or 0) and turn <= (notes[EMPTY_AT] or 0) then
        it.counts[at] = rest
        return granted, own
      end
    end
    local start = empty_at(now, terms.bucket > 0 and terms.bucket or call.least * each)
    local ahead = math.min(call.wait or 0, terms.lease)
    -- One microsecond makes up for rounding.
    local granted = math.min(call.needed, math.floor((now + ahead + 1 - start) / each))
    if granted < call.least then
      if start + call.least * each > now + (call.wait or 0) then return 0, 0 end
      granted = call.least
    end
    notes[EMPTY_AT] = math.ceil(start + granted * each)
    return granted, notes[EMPTY_AT]
  end

  return update, grant
end
