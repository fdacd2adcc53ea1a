-- Goes before spend.lua for an allowance that may have been counted under a much longer period.
--
-- A day's newest bucket would put an hour of requests in the last minute. So, as for a local limit,
-- each old bucket is taken to have filled evenly, and is cut up.
do
  local period, bucket = tonumber(ARGV[2]), tonumber(ARGV[3])
  local clock = redis.call('TIME')
  local now = clock[1] * 1000000 + clock[2]
  for at = 1, #KEYS - 1 do
    -- Only a key that was written under the old period lives this long.
    local lifetime = redis.pcall('PTTL', KEYS[at])
    local is_old, stored = type(lifetime) == 'number' and lifetime * 1000 > 1.4 * period + 2000, ''
    local whole = is_old and redis.call('GET', KEYS[at]) or ''
    for offset = 1, #whole, 12 do
      local last, kind = struct.unpack('>dI4', whole, offset)
      -- A debt, a hold or a revision also makes a key live long, and high bits are not cut up.
      if last > now + 1000000 or last < 0 and kind <= 2 then is_old = false end
      if last >= 0 then stored = stored .. string.sub(whole, offset, offset + 11) end
    end
    if is_old then
      local pieces, previous = {}, 0
      -- The old period, to the nearest 10 ms, gives the length of its buckets.
      local newest = #stored > 0 and struct.unpack('>d', stored, #stored - 11) or now
      local coarse = math.floor((lifetime * 1000 + now - newest) / 10000 + 0.5) * 10000 / 25
      for offset = 1, #stored, 12 do
        local last, count = struct.unpack('>dI4', stored, offset)
        local start = math.max(last - last % coarse, previous)
        local time = math.max(start, now - period) - 1
        local counted = time < start and 0 or math.floor(count * (time - start) / (last - start))
        while time < last do
          time = math.min(last, time + bucket - (time + 1) % bucket)
          local so_far = time == last and count or math.floor(count * (time - start) / (last - start))
          if so_far > counted then
            pieces[#pieces + 1], counted = struct.pack('>dI4', time, so_far - counted), so_far
          end
        end
        previous = last
      end
      lifetime = math.max(0, math.ceil((previous + period - now) / 1000)) + 1
      redis.call('SET', KEYS[at], table.concat(pieces), 'PX', string.format('%.0f', lifetime))
    end
  end
end
