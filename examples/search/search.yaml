# Tune zstd: of 4 million settings, which give the best trade-offs between size and time?
# It needs zstd (Debian: apt install zstd), and takes about half a minute.
# `benchyard init` also writes corpus.txt, a megabyte of text. Put any file of yours in its place.
params:
  strategy: {from: 1, to: 9}  # from the fastest to the most thorough
  window: {from: 14, to: 23}  # this and the next three are powers of two
  chain: {from: 10, to: 22}
  hash: {from: 10, to: 22}
  depth: {from: 1, to: 8}
  match: {from: 3, to: 7}
  target: [0, 4, 8, 16, 32, 64, 256]
where: chain <= window + 1 and hash <= window + 1
inputs: [corpus.txt]
run: >-
  zstd --single-thread -c corpus.txt
  --zstd=strat=${{ strategy }},wlog=${{ window }},clog=${{ chain }},hlog=${{ hash }},slog=${{ depth }},mml=${{ match }},tlen=${{ target }}
  | wc -c
metrics:
  bytes: {regex: '(\d+)', unit: B, better: lower}
search:
  minimize: [bytes, wall_s]
  budget: 80
  finalists: 8
