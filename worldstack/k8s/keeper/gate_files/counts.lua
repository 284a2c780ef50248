-- What the gate's scripts have counted. `show counts` on the admin socket prints it.
local totals = {held_requests_total = 0, limited_requests_total = 0, blocked_requests_total = 0}
local counts = {gauges = {}}

function counts.add(name)
  totals[name] = totals[name] + 1
end

core.register_cli({"show", "counts"}, "show counts : what the gate's scripts have counted", function(applet)
  for name, total in pairs(totals) do applet:send(name .. " " .. total .. "\n") end
  for name, read in pairs(counts.gauges) do applet:send(name .. " " .. read() .. "\n") end
end)

return counts
