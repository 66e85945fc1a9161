// As many tiny target regions as its argument says.
#include <stdlib.h>

int main(int count, char **arguments)
{
    int total = 0, regions = atoi(arguments[count - 1]);
    for (int region = 0; region < regions; region++) {
#pragma omp target map(tofrom : total)
        total++;
    }
    return total != regions;
}
