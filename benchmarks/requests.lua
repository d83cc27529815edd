-- wrk script. Arguments: the graph's node count, the nodes in a request, the variant or "", and a
-- feature count: above 0, each request asks for one new node with 50 neighbours.
local bodies, turn = {}, 0

local function list(length, draw)
  local items = {}
  for i = 1, length do items[i] = draw() end
  return "[" .. table.concat(items, ",") .. "]"
end

function init(args)
  local headers = { ["Content-Type"] = "application/json", ["X-Variant"] = args[3] ~= "" and args[3] or nil }
  local size, features = tonumber(args[2]), tonumber(args[4])
  local function node() return math.random(0, tonumber(args[1]) - 1) end
  local function value() return string.format("%.6f", 4 * math.random() - 2) end
  for i = 1, features > 0 and 5000 or math.ceil(200000 / size) do
    local body = '{"nodes":' .. list(size, node) .. "}"
    if features > 0 then
      body = '{"nodes":["new"],"new_nodes":[{"id":"new","features":' .. list(features, value)
        .. ',"neighbors":' .. list(50, node) .. "}]}"
    end
    bodies[i] = wrk.format("POST", nil, headers, body)
  end
end

function request()
  turn = turn % #bodies + 1
  return bodies[turn]
end

function done(summary, latency)
  local errors = summary.errors
  print(string.format("[%f, %f, %f, %d]", summary.requests / summary.duration * 1e6,
    latency:percentile(50) / 1e3, latency:percentile(99) / 1e3,
    errors.connect + errors.read + errors.write + errors.status + errors.timeout))
end
