
-- A sliding or a calendar window, by the same algorithm as a local limit.
function kinds.window(it, terms, call)
  local MAX_COUNT = 2 ^ 54
  local limit, period, lease = terms.limit, terms.period, terms.lease
  local notes, bucket_end, expiry = it.notes, terms.bucket_end, terms.expiry
  local lasts, counts, used = it.lasts, it.counts, it.used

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
      time = time + (periods - (terms.boundaries and 0.5 or 1)) * period
      add(math.floor(math.min(time, now + LONGEST_DEBT)), part)
      debt, periods_ahead = debt - part, periods_ahead + periods
    end
  end

  -- Each replica counts too, and forgets that when this note changes. It lasts as long as their counts.
  local function revise()
    notes[REVISED] = math.max((notes[REVISED] or 0) + 1, expiry(math.max(now, lasts[#lasts] or 0)))
  end

  local function is_counted(time)
    return time > (notes[RESET] or 0) and expiry(time) > now
  end

  local function update(word, number, time)
    if word == 'spend' then
      owe(number)
    elseif word == 'credit' then
      revise()
      for at = #lasts, 1, -1 do number = number - remove(at, number) end
      owe(0)
    elseif word == 'reset' then
      revise()
      for at = #lasts, 1, -1 do lasts[at], counts[at], used = nil, nil, 0 end
      notes[RESET] = math.max(now - time, notes[LEASED] or 0, (notes[RESET] or 0) + 1)
    elseif word == 'admitted' and is_counted(now - time) then
      add(now - time, math.min(number, MAX_COUNT - used))
    elseif word == 'reserved' then
      add(now + time, math.min(number, MAX_COUNT - used))
    elseif word == 'give back' and is_counted(time) then
      -- Its bucket is the first that is no older, whatever length buckets had then.
      local at = 1
      while at <= #lasts and lasts[at] < time do at = at + 1 end
      if at <= #lasts then remove(at, number) end
      owe(0)
    end
  end

  local function grant()
    local room = limit - used
    if room < call.least then return 0, 0 end
    local granted = math.min(call.needed, room)
    -- Half of the room stays for other replicas, and no lease runs into a calendar's next window.
    local may_lease = not terms.boundaries or expiry(now + lease) == expiry(now)
    local leased = may_lease and math.min(call.lease or 0, math.floor((room - granted) / 2)) or 0
    -- A lease may be used until it expires, so that is when it is counted.
    local counted_at = math.max(leased > 0 and now + lease or now, (notes[RESET] or 0) + 1)
    if leased > 0 then notes[LEASED] = counted_at end
    add(counted_at, granted + leased)
    owe(0)
    return granted + leased, counted_at
  end

  return update, grant
end
