// A queue of bytes. A push is taken when there is room, or when a pop makes room in the same cycle.
module fifo #(parameter DEPTH = 4) (
    input clock, flush, push, pop,
    input [7:0] in,
    output [7:0] out,
    output reg [$clog2(DEPTH):0] count = 0
);
    reg [7:0] cells[0:DEPTH-1];
    reg [$clog2(DEPTH)-1:0] head = 0, tail = 0;
    wire full = count == DEPTH;
    wire popped = pop && count != 0;
    wire pushed = push && (!full || popped);

    // Two faults that few seeds meet. Each needs the pointers to be about to wrap.
    wire loses_byte = `FAULTS && full && popped && &tail && &in[7:5];
    wire misses_flush = `FAULTS && pushed && &tail && in[7];

    assign out = cells[head];

    always @(posedge clock)
        if (flush && !misses_flush) {head, tail, count} <= 0;
        else begin
            if (pushed && !loses_byte) cells[tail] <= in;
            if (pushed) tail <= tail + 1;
            if (popped) head <= head + 1;
            count <= count + pushed - popped;
        end
endmodule
