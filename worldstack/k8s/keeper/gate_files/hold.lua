-- Holds a request while its world is away. Until it returns, none of the request has been sent on.
local worlds = Map.new("$map", Map._str)
local waiting = {}

local function now()
  local time = core.now()
  return time.sec + time.usec / 1e6
end

-- A client that gives up ends its coroutine without a word, so a place that has not been renewed is free.
local function enter(name, limit, ticket)
  local queue = waiting[name] or {size = 0, renewed = {}, swept = 0}
  waiting[name] = queue
  if queue.size >= limit and now() - queue.swept > 0.5 then
    queue.swept = now()
    for other in pairs(queue.renewed) do
      if queue.swept - other.time > 0.5 then queue.renewed[other], queue.size = nil, queue.size - 1 end
    end
  end
  if queue.size >= limit then return false end
  queue.renewed[ticket], queue.size = true, queue.size + 1
  return true
end

core.register_action("hold", {"http-req"}, function(txn)
  local instance, began = txn:get_var("txn.instance"), now()
  local ticket = {time = began}
  if not (enter(instance, $requests, ticket) and enter("_all", 4 * $requests, ticket)) then return end
  while worlds:lookup(instance) == "held" and ticket.time - began < $seconds do
    core.msleep(ticket.time - began < 2 and 10 or 100)
    ticket.time = now()
  end
  for _, name in ipairs({instance, "_all"}) do
    local queue = waiting[name]
    if queue.renewed[ticket] then queue.renewed[ticket], queue.size = nil, queue.size - 1 end
  end
end)
