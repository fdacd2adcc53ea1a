-- What an update does to an allowance's hold.
--
-- Where only failures count, a request counts until it has succeeded. No replica sees those that run on
-- others, so it may lock a client out for them. Their refund undoes that. Calls for such a rule give the
-- length of its `lock_out`, by which one is told from an operator's hold, and the count that they had `seen`.
local function update_hold(it, call, word, number, time)
  local notes = it.notes
  local function is_lock_out(ends, since)
    return call.lock_out and ends - call.lock_out >= since and ends - call.lock_out <= now
  end

  if word == 'hold' then
    local is_refunded = call.seen and it.used < call.seen and is_lock_out(now + number, now - 1000000)
    if not is_refunded then notes[HELD] = math.max(notes[HELD] or 0, now + number) end
  elseif word == 'release' or word == 'reset' or word == 'give back' and is_lock_out(notes[HELD] or 0, time) then
    notes[HELD] = nil
  end
end

