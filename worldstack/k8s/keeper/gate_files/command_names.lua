-- Finds the name of the command in a request's body, which comes in pieces and is never kept whole.
--
-- Each function makes a reader. A reader takes the next piece, and returns the names that end in it: a body may give
-- several, and the engine goes by the last. It returns nil for a body that no real client would send.
local command_names = {}

local LONGEST_NAME = 128
-- A real request has a dozen fields. Without a limit, one body could keep the gate's only thread busy.
local MOST_STEPS = 500

local VARINT, FIXED_64, DELIMITED, FIXED_32 = 0, 1, 2, 5
-- Both the request's `command` and the command's `name` are field 1.
local WANTED_TAG = 1 << 3 | DELIMITED

-- Returns the number and the place after it, or nothing if the text ends first.
local function varint(text, at)
  local value = 0
  for index = 0, 9 do
    local byte = text:byte(at + index)
    if not byte then return end
    value = value | (byte & 0x7F) << 7 * index
    if byte < 0x80 or index == 9 then return value, at + index + 1 end
  end
end

-- Returns a field's tag, where its content starts and how long that is, or nothing if the text ends first.
local function field_at(text, at)
  local tag, after_tag = varint(text, at)
  if not tag then return end
  local kind = tag & 7
  if kind == FIXED_64 then return tag, after_tag, 8 end
  if kind == FIXED_32 then return tag, after_tag, 4 end
  if kind ~= VARINT and kind ~= DELIMITED then return tag, after_tag, -1 end
  local value, after_value = varint(text, after_tag)
  if value then return tag, after_value, kind == DELIMITED and value or 0 end
end

function command_names.in_protobuf()
  local unread = ""
  local passed = 0 -- The bytes of the body before `unread`.
  local next_field = 1
  local end_of_command = 0
  local steps = 0
  return function(piece)
    local text = unread .. piece
    local names = {}
    while next_field - passed <= #text do
      local tag, start, length = field_at(text, next_field - passed)
      if not tag then break end
      steps = steps + 1
      if length < 0 or length > 1 << 40 or steps > MOST_STEPS then return nil end
      if tag == WANTED_TAG and next_field >= end_of_command then
        end_of_command = passed + start + length
        length = 0 -- Its own fields are read next.
      elseif tag == WANTED_TAG and length <= LONGEST_NAME then
        if start + length - 1 > #text then break end
        names[#names + 1] = text:sub(start, start + length - 1)
      end
      next_field = passed + start + length
    end
    unread = text:sub(next_field - passed)
    passed = passed + #text - #unread
    return names
  end
end

local LONGEST_ESCAPED_NAME = 6 * LONGEST_NAME

local function unescaped(text)
  return (text:gsub("\\u00(%x%x)", function(digits) return string.char(tonumber(digits, 16)) end))
end

function command_names.in_json()
  local unread = "" -- A string that has yet to end.
  local depth = 0
  local last_string, key
  local steps = 0
  return function(piece)
    local text = unread .. piece
    local masked = text:gsub("\\.", "__") -- So that an escaped quote ends no string.
    local names = {}
    local at = masked:find('[][{}:"]')
    unread = ""
    while at do
      steps = steps + 1
      if steps > MOST_STEPS then return nil end
      local token = masked:sub(at, at)
      if token == '"' then
        local closing = masked:find('"', at + 1, true)
        if not closing then
          steps = steps - 1
          unread = text:sub(at)
          if #unread > LONGEST_ESCAPED_NAME then -- It is no name, so only a backslash at its end still matters.
            unread = '"?' .. (masked:sub(-1) == "\\" and "\\" or "")
          end
          break
        end
        last_string = unescaped(text:sub(at + 1, closing - 1))
        if depth == 2 and key == "name" then names[#names + 1] = last_string end
        at = closing
      elseif token == "{" or token == "[" then
        depth = depth + 1
      elseif token ~= ":" then
        depth = depth - 1
      end
      key = token == ":" and last_string or nil
      at = masked:find('[][{}:"]', at + 1)
    end
    return names
  end
end

return command_names
