# Three compressors at three levels: how long does each take, and how small is the result?
# `benchyard init` also writes corpus.txt, a megabyte of text. Put any file of yours in its place.
params:
  tool: [gzip, xz, bzip2]
  level: [1, 6, 9]
inputs: [corpus.txt]
run: ${{ tool }} -${{ level }} -c corpus.txt | wc -c
metrics:
  bytes: {regex: '(\d+)', unit: B, better: lower}
repeat: 5
