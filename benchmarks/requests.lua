-- wrk script. Arguments: the graph's node count, the nodes in a request, the variant.
local bodies, turn = {}, 0

function init(args)
  local headers = { ["Content-Type"] = "application/json", ["X-Variant"] = args[3] }
  for i = 1, math.ceil(200000 / tonumber(args[2])) do
    local nodes = {}
    for j = 1, tonumber(args[2]) do nodes[j] = math.random(0, tonumber(args[1]) - 1) end
    bodies[i] = wrk.format("POST", nil, headers, '{"nodes":[' .. table.concat(nodes, ",") .. "]}")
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
