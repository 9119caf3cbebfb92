// Drives the queue at random, checks it against a model, and counts which operations met which levels.
module testbench;
    parameter DEPTH = 4;
    localparam CYCLES = 100;

    reg clock = 0, flush = 0, push = 0, pop = 0;
    reg [7:0] in;
    wire [7:0] out;
    wire [$clog2(DEPTH):0] count;
    fifo #(DEPTH) queue (.*);

    reg [63:0] test;
    reg [7:0] model[0:CYCLES];
    integer seed, waves, file, first = 0, next = 0, pushes, pops, flushes;
    integer hits[0:4*DEPTH+3];

    task cycle;
        push = {$random(seed)} % 100 < pushes;
        pop = {$random(seed)} % 100 < pops;
        flush = {$random(seed)} % 100 < flushes;
        in = $random(seed);
        hits[{count, push, pop}] += 1;
        if (pop && first < next) first += 1;
        if (push && next - first < DEPTH) begin
            model[next] = in;
            next += 1;
        end
        if (flush) first = next;
        #5 clock = 1;
        #5 clock = 0;
        if (count !== next - first) begin
            $display("ERROR at %0t ns: count is %0d, expected %0d", $time, count, next - first);
            $finish;
        end else if (count && out !== model[first]) begin
            $display("ERROR at %0t ns: read 0x%h, expected 0x%h", $time, out, model[first]);
            $finish;
        end
    endtask

    initial begin
        if (!$value$plusargs("test=%s", test) || !$value$plusargs("seed=%d", seed)) $fatal(1, "give +test and +seed");
        if ($value$plusargs("waves=%d", waves) && waves) begin
            $dumpfile("waves.vcd");
            $dumpvars(0, testbench);
        end
        case (test)  // percentages of the cycles
            "smoke": begin pushes = 20; pops = 80; flushes = 0; end
            "stress": begin pushes = 80; pops = 40; flushes = 0; end
            "flush": begin pushes = 50; pops = 50; flushes = 4; end
            default: $fatal(1, "no test is named %0s", test);
        endcase
        $display("test %0s with seed %0d", test, seed);
        foreach (hits[bin]) hits[bin] = 0;
        repeat (CYCLES) cycle;

        file = $fopen("coverage.txt");
        foreach (hits[bin]) $fdisplay(file, "level=%0d,push=%0d,pop=%0d %0d", bin / 4, bin[1], bin[0], hits[bin]);
        $fclose(file);
        $display("TEST PASSED");
    end
endmodule
