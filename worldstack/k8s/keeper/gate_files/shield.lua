-- Refuses the requests that are too many, too large or blocked.
local command_names = require("command_names")
local counts = require("counts")
local failures = require("failures")

local header = failures.header
local blocks = Map.new("$blocks_map", Map._str)

local MAX_BYTES = $max_bytes
local MAX_COMPRESSED_BYTES = $max_compressed_bytes
-- A client that is cut off while it sends may never read its refusal. So this much more of a body is thrown away.
local DRAINED_BYTES = 16 * 1024 * 1024

local LIMITED = {code = "resource_exhausted", grpc_code = 8, status = 429, count = "limited_requests_total"}
local BLOCKED = {code = "permission_denied", grpc_code = 7, status = 403, count = "blocked_requests_total"}

local TOO_MANY = "a player may send $player_rate requests a second"
local TOO_LARGE = "a request may have " .. MAX_BYTES .. " bytes"
local TOO_LARGE_COMPRESSED = "a compressed request may have " .. MAX_COMPRESSED_BYTES .. " bytes. Send it uncompressed"
local UNREADABLE = "some commands are blocked, and this one's name cannot be read. It must not be compressed"

local function register_limit(name, message)
  core.register_service(name, "http", function(applet)
    local drained = 0
    repeat
      local piece = applet:receive(16384)
      drained = drained + #piece
    until piece == "" or drained > DRAINED_BYTES
    counts.add(LIMITED.count)
    local status, headers, body = failures.response(header(applet.headers, "content-type"), LIMITED, message)
    applet:set_status(status)
    for key, value in pairs(headers) do applet:add_header(key, value) end
    applet:add_header("content-length", #body)
    applet:start_response()
    applet:send(body)
  end)
end

register_limit("too_many", TOO_MANY)
register_limit("too_large", TOO_LARGE)

-- Reads a body as it passes. The piece that shows a fault is not sent on, and the engine refuses what is cut short.
local Inspection = {id = "inspect", flags = filter.FLT_CFG_FL_HTX}
Inspection.__index = Inspection

function Inspection:new()
  return setmetatable({size = 0, drained = 0}, Inspection)
end

function Inspection:http_headers(txn, message)
  if message:is_resp() then return end
  local headers = message:get_headers()
  self.content_type = header(headers, "content-type")
  local encoding = header(headers, "content-encoding")
  self.is_compressed = encoding ~= "" and encoding ~= "identity"
  if txn:get_var("txn.method"):find("^SendCommand") then
    self.blocked = (blocks:lookup(txn:get_var("txn.instance")) or "") .. (blocks:lookup("_all") or "")
  end
  if self.blocked and self.blocked ~= "" then
    self.names_in = self.content_type:find("json") and command_names.in_json() or command_names.in_protobuf()
  end
  filter.register_data_filter(self, message.channel)
end

function Inspection:http_payload(txn, message)
  local piece = message:body() or ""
  if not self.fault and piece ~= "" then self.fault, self.why = self:fault_in(piece) end
  if not self.fault then return end
  -- HAProxy ends a stream whose headers have yet to leave in a way that breaks its connection, which others share.
  if message:output() > 0 then
    filter.wake_time(1)
    return 0
  end
  self.drained = self.drained + #piece
  if message:eom() or self.drained > DRAINED_BYTES then self:refuse(txn) end
  message:remove()
end

function Inspection:http_end(txn, message)
  if self.fault and not message:is_resp() then self:refuse(txn) end
end

function Inspection:refuse(txn)
  counts.add(self.fault.count)
  failures.send(txn, self.content_type, self.fault, self.why)
end

function Inspection:fault_in(piece)
  local envelope_bytes = failures.has_envelopes(self.content_type) and math.max(0, 5 - self.size) or 0
  if envelope_bytes == 5 and piece:byte() & 1 == 1 then self.is_compressed = true end
  self.size = self.size + #piece
  if MAX_BYTES > 0 and self.size > MAX_BYTES then return LIMITED, TOO_LARGE end
  if MAX_BYTES > 0 and self.is_compressed and self.size > MAX_COMPRESSED_BYTES then
    return LIMITED, TOO_LARGE_COMPRESSED
  end
  if not self.names_in then return end

  local names = not self.is_compressed and self.names_in(piece:sub(envelope_bytes + 1))
  if not names then return BLOCKED, UNREADABLE end
  for _, name in ipairs(names) do
    if name:find("^[%w_-]+$$") and self.blocked:find("," .. name .. ",", 1, true) then
      return BLOCKED, "the command " .. name .. " is blocked for now"
    end
  end
end

core.register_filter("inspect", Inspection, function(class) return class end)
