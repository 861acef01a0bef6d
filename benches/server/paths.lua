-- For wrk. Takes a file of paths and how many of them to send at a time, goes round the file, and
-- prints its totals as the last line.

function init(args)
  local paths, depth = {}, tonumber(args[2])
  for path in io.lines(args[1]) do
    table.insert(paths, path)
  end
  if #paths == 1 and depth == 1 then
    -- With no request function, wrk stays out of Lua during the run.
    wrk.path = paths[1]
    return
  end

  local writes, sent = {}, 0
  for index, path in ipairs(paths) do
    writes[index] = wrk.format(nil, path):rep(depth)
  end
  function request()
    sent = sent + 1
    return writes[sent % #writes + 1]
  end
end

function done(summary, latency)
  local errors = summary.errors
  local broken = errors.connect + errors.read + errors.write + errors.timeout
  print(summary.requests, errors.status, broken, summary.bytes, summary.duration, latency:percentile(99))
end
