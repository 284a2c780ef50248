-- Gives an error to a command whose engine has gone before it replied.
--
-- HAProxy would reset the stream as "refused", which a router turns into a bare 500, or takes as leave to send it again.
local failures = require("failures")

local stalled = Map.new("$stalled_map", Map._str)

local ABORTED = {code = "aborted", grpc_code = 10, status = 409}
local MESSAGE = "the world restarted before it replied. It may have run the command"

local Wait = {id = "await_reply", flags = filter.FLT_CFG_FL_HTX}
Wait.__index = Wait

function Wait:new()
  return setmetatable({}, Wait)
end

function Wait:http_headers(txn, message)
  if not message:is_resp() then self.content_type = failures.header(message:get_headers(), "content-type") end
end

function Wait:start_analyze(txn, channel)
  if not channel:is_resp() or channel:input() > 0 then return filter.CONTINUE end
  -- An engine that has crashed prints its panic only once its requests have ended.
  if not channel:may_recv() or stalled:lookup(txn:get_var("txn.instance")) == "crashed" then
    failures.send(txn, self.content_type, ABORTED, MESSAGE)
  end
  filter.wake_time(200)
  return filter.WAIT
end

core.register_filter("await_reply", Wait, function(class) return class end)
