-- What an update does to an allowance's hold.
--
-- Where only failures count, a request counts until it has succeeded. No replica knows of all that are
-- running, so its lock-out is provisional: it gives the count that brought it about, and does not hold
-- if that has since fallen, or falls by a refund. Any other hold makes it final.
local function update_hold(it, terms, word, number, time)
  local notes = it.notes
  if word == 'hold' then
    local least_count, count = time, 0
    for _, each in ipairs(it.counts) do count = count + each end
    local is_held = (notes[HELD] or 0) > now
    if least_count == 0 then
      notes[HELD], notes[LOCKED_AT] = math.max(notes[HELD] or 0, now + number), nil
    elseif count >= least_count and not is_held then
      notes[HELD], notes[LOCKED_AT] = now + number, now
    end
  elseif word == 'release' or word == 'reset'
    or word == 'give back' and notes[LOCKED_AT] and time <= notes[LOCKED_AT] and terms.expiry(time) > notes[LOCKED_AT]
  then
    notes[HELD], notes[LOCKED_AT] = nil, nil
  end
end

