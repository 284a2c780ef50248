-- Holds a request while its world is away, and a command while it is stalled. None of it has been sent on meanwhile.
local counts = require("counts")

local worlds = Map.new("$worlds_map", Map._str)
local stalled = Map.new("$stalled_map", Map._str)
local queues = {}
local has_new_queue = false

local function now()
  local time = core.now()
  return time.sec + time.usec / 1e6
end

local function queue_of(name)
  queues[name] = queues[name] or {size = 0, tickets = {}, swept = 0}
  return queues[name]
end

local function leave(queue, ticket)
  if queue.tickets[ticket] then
    queue.tickets[ticket] = nil
    queue.size = queue.size - 1
  end
end

-- A client that gives up ends its coroutine without a word, so a place that has not been renewed is free.
local function sweep(queue)
  if now() - queue.swept > 0.5 then
    queue.swept = now()
    for ticket in pairs(queue.tickets) do
      if queue.swept - ticket.time > 0.5 then leave(queue, ticket) end
    end
  end
end

local function enter(queue, limit, ticket)
  if queue.size >= limit then sweep(queue) end
  if queue.size >= limit then return false end
  queue.tickets[ticket] = true
  queue.size = queue.size + 1
  return true
end

local function must_wait(instance, is_command)
  return worlds:lookup(instance) == "held" or (is_command and stalled:lookup(instance))
end

core.register_action("hold", {"http-req"}, function(txn)
  local instance = txn:get_var("txn.instance")
  local is_command = txn:get_var("txn.method"):find("^SendCommand")
  local began = now()
  local ticket = {time = began}
  local own, all = queue_of(instance), queue_of("_all")
  counts.add("held_requests_total")
  has_new_queue = has_new_queue or own.size == 0
  if enter(own, $requests, ticket) and enter(all, 4 * $requests, ticket) then
    while must_wait(instance, is_command) and ticket.time - began < $seconds do
      core.msleep(ticket.time - began < 2 and 10 or 100)
      ticket.time = now()
    end
  end
  leave(own, ticket)
  leave(all, ticket)
  txn:set_var("txn.world", worlds:lookup(instance))
end)

counts.gauges.held_requests = function()
  local all = queue_of("_all")
  sweep(all)
  return all.size
end

core.register_cli({"await", "held"}, "await held : wait a moment for news, and name the worlds that hold requests", function(applet)
  local began = now()
  while not has_new_queue and now() - began < 0.1 do core.msleep(10) end
  has_new_queue = false
  for name, queue in pairs(queues) do
    sweep(queue)
    if queue.size > 0 and name ~= "_all" then applet:send(name .. "\n") end
  end
end)
