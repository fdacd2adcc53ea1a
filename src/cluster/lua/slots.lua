
-- A limit in flight: a bucket for each holder, which expires unless that holder calls again.
--
-- Each call says how many slots its holder has. So a call that is lost or repeated does no harm, and
-- a server that has lost its data soon knows them all again.
function kinds.slots(it, terms, call)
  local others, own = it.used, #it.lasts + 1
  for at, holder in pairs(it.holders) do
    if holder == call.holder then others, it.counts[at] = others - it.counts[at], 0 end
  end
  it.lasts[own], it.counts[own], it.holders[own], it.is_changed = now, call.held, call.holder, true

  local function grant()
    local granted = math.max(0, math.min(call.needed, terms.limit - others - call.held))
    it.counts[own] = call.held + granted
    return granted, now
  end

  return function() end, grant
end
