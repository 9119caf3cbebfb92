repeat: 3
run: echo ${{ run.repeat }} >>log; [ ${{ run.repeat }} = 3 ] || sleep 1; echo value ${{ run.repeat }}
metrics: {value: 'value (\d+)'}
