-- The gate's own errors, each in the form that the client's protocol understands.
local failures = {}

function failures.header(headers, name)
  return headers[name] and headers[name][0]:lower() or ""
end

-- Whether each message comes after five bytes of its own, as in gRPC and in Connect's streams.
function failures.has_envelopes(content_type)
  return content_type:find("^application/grpc") or content_type:find("^application/connect")
end

-- Returns the status, the headers and the body. `kind` has the error's code, in Connect, in gRPC and in HTTP.
function failures.response(content_type, kind, message)
  if content_type:find("^application/grpc") then
    local type = content_type:find("^application/grpc%-web") and "application/grpc-web" or "application/grpc"
    return 200, {["content-type"] = type, ["grpc-status"] = tostring(kind.grpc_code), ["grpc-message"] = message}, ""
  end
  local failure = string.format('{"code":"%s","message":"%s"}', kind.code, message)
  if failures.has_envelopes(content_type) then
    local type = content_type:find("json") and "application/connect+json" or "application/connect+proto"
    return 200, {["content-type"] = type}, string.pack(">Bs4", 2, '{"error":' .. failure .. "}")
  end
  return kind.status, {["content-type"] = "application/json"}, failure
end

function failures.send(txn, content_type, kind, message)
  local status, headers, body = failures.response(content_type, kind, message)
  local reply = txn:reply({status = status, body = body})
  for key, value in pairs(headers) do reply:add_header(key, value) end
  txn:done(reply)
end

return failures
