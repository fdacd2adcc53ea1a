
-- Returns a window that was counted under a much longer period, with its buckets cut up.
--
-- A day's newest bucket would put an hour of requests in the last minute. So, as for a local limit,
-- each old bucket is taken to have filled evenly.
local function spread(key, whole, terms)
  local period, bucket, stored = terms.period, terms.bucket, ''
  -- Only a key that was written under the old period lives this long.
  local lifetime = redis.pcall('PTTL', key)
  if type(lifetime) ~= 'number' or lifetime * 1000 <= 1.4 * period + 2000 then return nil end
  for offset = 1, #whole, 12 do
    local last, kind = unpack_record('>dI4', whole, offset)
    -- A debt, a hold or a revision also makes a key live long, and high bits are not cut up.
    if last > now + 1000000 or last < 0 and kind <= REVISED then return nil end
    if last >= 0 then stored = stored .. string.sub(whole, offset, offset + 11) end
  end
  local pieces, previous = {}, 0
  -- The old period, to the nearest 10 ms, gives the length of its buckets.
  local newest = #stored > 0 and unpack_record('>d', stored, #stored - 11) or now
  local coarse = math.floor((lifetime * 1000 + now - newest) / 10000 + 0.5) * 10000 / 25
  for offset = 1, #stored, 12 do
    local last, count = unpack_record('>dI4', stored, offset)
    local start = math.max(last - last % coarse, previous)
    local time = math.max(start, now - period) - 1
    local counted = time < start and 0 or math.floor(count * (time - start) / (last - start))
    while time < last do
      time = math.min(last, time + bucket - (time + 1) % bucket)
      local so_far = time == last and count or math.floor(count * (time - start) / (last - start))
      if so_far > counted then
        pieces[#pieces + 1], counted = pack('>dI4', time, so_far - counted), so_far
      end
    end
    previous = last
  end
  return table.concat(pieces)
end
