-- uses: fields records
-- Whole jobs for the client: ids, records, payloads, and (id, field, text) for the texts that exist.
-- `records` spares encoding them again.
local function reply_with(jobs, ids_with_texts, brief, records)
  if #jobs == 0 then return {'', '', '', ''} end
  local ids, lines, payloads, texts = {}, {}, {}, {}
  for index, job in ipairs(jobs) do
    ids[index] = job.id
    lines[index] = records and records[index] or encode(job)
  end
  if not brief then
    payloads = call('HMGET', prefix .. 'payload', unpack(ids))
    for index = 1, #ids do
      -- A damaged payload must fail alone, not shift its neighbours.
      if not payloads[index] or string.find(payloads[index], '\0', 1, true) then payloads[index] = '' end
    end
  end
  if #ids_with_texts > 0 then
    for _, field in ipairs(brief and {'progress'} or {'errors', 'result', 'progress', 'checkpoint'}) do
      for index, text in ipairs(call('HMGET', prefix .. field, unpack(ids_with_texts))) do
        if text then texts[#texts + 1] = ids_with_texts[index] .. '\0' .. field .. '\0' .. text end
      end
    end
  end
  return {join(ids), table.concat(lines), join(payloads), join(texts)}
end
